"""What the template tests share: the renderer, Jinja2 as its oracle, and conversations."""
