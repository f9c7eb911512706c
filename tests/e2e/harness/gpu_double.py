"""A made-up Strix Halo that the real ROCm runs on: the tree for tests/doubles/gpu.

    host = GpuDouble(tmp_path / "root", pool=4 * GIB)
    server = roomd(model, backend="hip", probe_root=host, env=host.env)
    host.held(pid)                  # the driver's count for a process, or for all
    host.others_hold(GIB)           # other programs' use, to which the double adds its processes'
    host.control(refuse_from=7)     # tests/doubles/gpu/pool.h lists the controls

It is a Machine, so its other figures are set in the same way.
"""

import fcntl
import os
import shlex
from pathlib import Path

from .machine import GIB, STRIX_HALO, Machine, lines
from .programs import BUILD, DEPS

LIBRARY = BUILD / "tests/doubles/gpu.so"
RUNTIME = DEPS / "hip/root/usr"
FIRST_SIMD = 2147487744

GPU_NODE = {
    "cpu_cores_count": 0,
    "simd_count": 80,
    "mem_banks_count": 1,
    "caches_count": 3,
    "io_links_count": 1,
    "simd_id_base": FIRST_SIMD,
    "max_waves_per_simd": 16,
    "lds_size_in_kb": 64,
    "num_gws": 64,
    "wave_front_size": 32,
    "array_count": 4,
    "simd_arrays_per_engine": 2,
    "cu_per_simd_array": 10,
    "simd_per_cu": 2,
    "max_slots_scratch_cu": 32,
    "gfx_target_version": STRIX_HALO,
    "device_id": 0x1586,
    "num_sdma_engines": 1,
    "num_sdma_queues_per_engine": 6,
    "num_cp_queues": 8,
    "max_engine_clk_fcompute": 2900,
    "fw_version": 32,
    "capability": 671326848,
    "debug_prop": 1495,
    "sdma_fw_version": 17,
    "num_xcc": 1,
    "cwsr_size": 19185664,
    "ctl_stack_size": 16384,
}


class GpuDouble(Machine):
    """`pool` is the size of GTT, and `node` changes the GPU's KFD properties (None drops one)."""

    def __init__(self, root, pool=8 * GIB, kfd_minor=20, node=None, **figures):
        super().__init__(Path(root).resolve(), **{"kernel": "7.1.8"} | figures)
        self.gpu = self.add_gpu(gtt_total=pool, mode="gtt")
        self.processes = self.root / "sys/class/kfd/kfd/proc"
        self.processes.mkdir()
        self.env = {"GPU_DOUBLE": str(self.root), "LD_PRELOAD": str(LIBRARY)}
        self.control(kfd_minor=kfd_minor, allocations=0)
        self._write_device()
        self._write_topology(node or {})

    def _write_device(self):
        folder, driver = self.gpu.folder, self.root / "sys/bus/pci/drivers/amdgpu"
        self.write(folder / "vendor", "0x1002\n")
        self.write(folder / "class", "0x038000\n")
        self.write(folder / "uevent", f"DRIVER=amdgpu\nPCI_SLOT_NAME={self.gpu.pci}\n")
        self.write("sys/module/amdgpu/initstate", "live\n")
        self.link(driver / self.gpu.pci, folder)
        self.link(folder / "driver", driver)

    def _write_topology(self, changes):
        def describe(name, **properties):
            self.write(self.nodes / name / "properties", lines(properties))

        self.write(self.nodes.parent / "generation_id", "1\n")
        platform = dict.fromkeys(("platform_oem", "platform_id", "platform_rev"), 0)
        self.write(self.nodes.parent / "system_properties", lines(platform))
        self.write(self.nodes / "0/gpu_id", "0\n")
        cores = os.cpu_count()
        describe("0", cpu_cores_count=cores, simd_count=0, mem_banks_count=1, io_links_count=1)
        describe("0/mem_banks/0", heap_type=0, size_in_bytes=self.total)
        basics = dict(map(str.split, (self.gpu.node / "properties").read_text().splitlines()))
        describe("1", **basics | GPU_NODE | changes)
        for start, end in ((0, 1), (1, 0)):
            link = {"node_from": start, "node_to": end, "type": 2, "weight": 20, "flags": 1}
            describe(f"{start}/io_links/0", **link)
        for index, size_kib in enumerate((32, 2048, 32768)):
            cache = {"level": index + 1, "size": size_kib, "cache_line_size": 128, "type": 9}
            describe(f"1/caches/{index}", processor_id_low=FIRST_SIMD, **cache, sibling_map="1,0")

    def engine_with_radv(self):
        """An engine_program in which Mesa's Vulkan driver finds the GPU too."""
        (shim,) = RUNTIME.glob("lib/*/libamdgpu_noop_drm_shim.so")
        (driver,) = RUNTIME.glob("share/vulkan/icd.d/radeon_icd*.json")
        env = {"AMDGPU_GPU_ID": "strix1", "VK_DRIVER_FILES": driver}
        env["MESA_SHADER_CACHE_DIR"] = BUILD / "shader-cache"
        # The shim needs the runtime's own C library, so the runtime's loader preloads it.
        words = ["env", *(f"{name}={value}" for name, value in env.items())]
        words += [BUILD / "with-runtime", "--preload", shim, BUILD / "roomd-engine.bin"]
        program = self.root / "double/roomd-engine"
        self.write(program, f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
        program.chmod(0o755)
        return program

    def control(self, **numbers):
        """Sets the double's controls. 0 turns one off."""
        for name, number in numbers.items():
            self._overwrite(self.root / "double" / name, number)

    def others_hold(self, size):
        self.gpu.gtt_used = size
        self._overwrite(self.gpu.counter("gtt_used"), size)

    def _overwrite(self, path, number):
        """For a file that the double writes too."""
        self._texts.pop(path, None)
        self.write(path, f"{number}\n")

    @property
    def allocations(self):
        """How often memory has been asked for."""
        return int((self.root / "double/allocations").read_text())

    def peak(self, pid):
        """The most that a live process has held."""
        return int((self.processes / f"{pid}/peak").read_text())

    def held(self, pid=None):
        """The bytes that a live process holds, or that all do."""
        if pid is None:
            return sum(self.held(folder.name) for folder in self.processes.iterdir())
        try:
            folder = os.open(self.processes / str(pid), os.O_RDONLY)
        except FileNotFoundError:
            return 0
        try:
            fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return 0
        except BlockingIOError:
            count = self.processes / f"{pid}/vram_{self.gpu.gpu_id}"
            return int(count.read_text()) if count.exists() else 0
        finally:
            os.close(folder)
