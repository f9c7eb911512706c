globalTTL: 60
logLevel: warn
macros: {n: 4096, run: "llama-server --port ${PORT} -c ${n}"}
models:
  a: &a
    cmd: |
      # a comment
      ${run} -m /m/a.gguf -np 2 -ctk q8_0 -r '###' \
      --chat-template-kwargs '{"x": "#;"}'
    aliases: [b, {id: c}]
    env: [A=1, LLAMA_ARG_TOP_K=3]
    filters: {setParams: {stop: [x]}, setParamsByID: {"${MODEL_ID}:hot": {temperature: 2}}}
  d: {<<: *a, ttl: 0, unlisted: true}
  e: {cmd: "whisper-server --port 9000", proxy: "http://127.0.0.1:9000", checkEndpoint: /}
groups: {g: {persistent: true, members: [a]}}
hooks: {on_startup: {preload: [b]}}
