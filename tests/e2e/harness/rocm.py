"""A ROCm installation made of the doubles in tests/doubles."""

from .programs import BUILD


def install_rocm_doubles(folder, script="", hip="libamdhip64.so.7"):
    """Returns the environment that selects it. The doubles' sources list the words of `script`."""
    (folder / "lib").mkdir(parents=True)
    (folder / "lib/libhsa-runtime64.so.1").symlink_to(BUILD / "tests/doubles/hsa.so")
    (folder / "lib" / hip).symlink_to(BUILD / "tests/doubles/hip.so")
    # A real HIP backend would bring in the real ROCm.
    return {"ROCM_PATH": str(folder), "ROOMD_BACKEND_DIR": str(folder), "ROCM_DOUBLE": script}
