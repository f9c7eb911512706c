"""A made-up machine for `probe_root`: the kernel's counter files, in the kernel's formats.

    machine = Machine(tmp_path / "root", total=128 * GIB, available=100 * GIB)
    gpu = machine.add_gpu(gtt_total=120 * GIB)     # before the daemon starts
    gpu.set(gtt_used=20 * GIB)                     # at any time
    machine.set(available=15 * GIB)
    machine.add_cgroup(limit=32 * GIB).set(usage=26 * GIB, active_file=25 * GIB)
    machine.make_unreadable(machine.meminfo)       # until machine.restore(machine.meminfo)

Sizes are bytes; meminfo rounds them down to KiB. Each file is replaced atomically.
"""

import contextlib
import os
from pathlib import Path

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

STRIX_HALO = 110501
V1_UNLIMITED = 9223372036854771712


def lines(fields, pattern="{} {}\n"):
    return "".join(pattern.format(*field) for field in fields.items() if field[1] is not None)


class Figures:
    """Attributes that `set` changes and writes out."""

    def set(self, **figures):
        for name, value in figures.items():
            getattr(self, name)  # a misspelt name is an error
            setattr(self, name, value)
        self.flush()
        return self


class Machine(Figures):
    """Figures: total, available, cma_free, cma_total, gpu_reclaim, oom_kills, kernel."""

    def __init__(self, root, total=128 * GIB, available=100 * GIB, **figures):
        self.root = Path(root)
        self.meminfo = self.root / "proc/meminfo"
        self.vmstat = self.root / "proc/vmstat"
        self.nodes = self.root / "sys/class/kfd/kfd/topology/nodes"
        self.gpus = []
        self._texts = {}
        self._unreadable = set()
        self.total, self.available = total, available
        self.cma_free, self.gpu_reclaim, self.oom_kills = 0, None, 0
        self.cma_total, self.kernel = 0, "6.18.4"
        self.set(**figures)

    def __fspath__(self):
        return str(self.root)

    __str__ = __fspath__

    def flush(self):
        sizes = {
            "MemTotal": self.total,
            "MemFree": self.available // 2,
            "MemAvailable": self.available,
            "GPUReclaim": self.gpu_reclaim,
            "CmaTotal": self.cma_total,
            "CmaFree": self.cma_free,
        }
        in_kib = {name: size and size // KIB for name, size in sizes.items()}
        self.write(self.meminfo, lines(in_kib, "{}: {:>15} kB\n"))
        self.write(self.vmstat, f"pgfault 1234\noom_kill {self.oom_kills}\n")
        self.write("proc/sys/kernel/osrelease", f"{self.kernel}\n")

    def write(self, path, text):
        """Replaces a file, given under the root or relative to it. An unreadable one stays so."""
        path = self.root / path
        if self._texts.get(path) != text:
            self._texts[path] = text
            self._put(path)

    def make_unreadable(self, path):
        """Reading it fails, even for root."""
        self._unreadable.add(self.root / path)
        self._put(self.root / path)

    @contextlib.contextmanager
    def blocked(self, path):
        """Meanwhile, reading it does not return. The read then gives what the file had at first."""
        path = self.root / path
        fifo, draft = (path.with_name(f".{path.name}.{end}") for end in ("fifo", "new"))
        os.mkfifo(fifo)
        writer = os.open(fifo, os.O_RDWR)
        text = self._texts[path]
        os.link(fifo, draft)
        draft.replace(path)
        try:
            yield
        finally:
            self._put(path)
            os.write(writer, text.encode())
            os.close(writer)
            fifo.unlink()

    def restore(self, path):
        self._unreadable.discard(self.root / path)
        self._put(self.root / path)

    def _put(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.new")
        if path in self._unreadable:
            draft.symlink_to(".")  # a folder opens, but cannot be read
        else:
            draft.write_text(self._texts[path])
        draft.replace(path)

    def link(self, path, target):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.path.relpath(target, path.parent))

    def add_cma_zones(self, *sizes):
        """The CMA area of each zone, which is read once, when a program starts."""
        zone = "Node 0, zone   Normal\n        cma      {}\n      nr_free_cma  7\n"
        self.write("proc/zoneinfo", "".join(zone.format(size // (4 * KIB)) for size in sizes))

    def set_zfs_arc(self, size, limit):
        rows = {"c_min": 4 * GIB, "c_max": limit, "data_size": 7, "size": size}
        text = "9 1 0x01 147 39984 1 2\nname type data\n" + lines(rows, "{:<31} 4    {}\n")
        self.write("proc/spl/kstat/zfs/arcstats", text)

    def set_parameter(self, name, value):
        """A module's parameter, named as on the kernel's command line."""
        module, parameter = name.split(".")
        self.write(f"sys/module/{module}/parameters/{parameter}", f"{value}\n")

    def add_gpu(self, pci="0000:c5:00.0", **options):
        """Strix Halo with a 512 MiB carve-out and 120 GiB of GTT, unless told otherwise."""
        self.gpus.append(Gpu(self, len(self.gpus), pci, **options))
        return self.gpus[-1]

    def add_carve_out_gpu(self, pci="0000:c5:00.0", **options):
        return self.add_gpu(pci, **{"vram_total": 96 * GIB, "gtt_total": 15 * GIB, **options})

    def add_discrete_gpu(self, pci="0000:03:00.0", **options):
        card = {"apu": False, "gfx": 110000, "vram_total": 16 * GIB, "gtt_total": 64 * GIB}
        return self.add_gpu(pci, **{**card, **options})

    def add_cgroup(self, version=2, path="/system.slice/roomd.service", **figures):
        """Puts the reader in a cgroup and returns it. Its ancestors, `.parent`, have no limits."""
        mount = "/sys/fs/cgroup" if version == 2 else "/sys/fs/cgroup/memory"
        filesystem = "cgroup2 cgroup2 rw" if version == 2 else "cgroup cgroup rw,memory"
        group = Cgroup(self, version, self.root / mount[1:], None)
        for name in Path(path).parts[1:]:
            group = Cgroup(self, version, group.folder / name, group).set()
        group.set(**figures)
        self.write("proc/self/mountinfo", f"35 24 0:30 / {mount} rw shared:9 - {filesystem}\n")
        membership = f"0::{path}\n" if version == 2 else f"4:memory:{path}\n0::/\n"
        self.write("proc/self/cgroup", membership)
        return group


class Gpu(Figures):
    """Figures: gtt_total, gtt_used, vram_total, vram_used, mode, kfd_bank.

    `mode` is "gtt" or "vram"; None follows the driver, which takes the larger pool of an APU.
    `kfd_bank` overrides the bank size that the mode implies, as `amdgpu.gttsize` alone does.
    `cwsr=False` is a kernel before 6.18.4, and `mes` the version of that firmware.
    """

    def __init__(
        self,
        machine,
        index,
        pci,
        apu=True,
        gfx=STRIX_HALO,
        kfd=True,
        cwsr=True,
        mes=0x80,
        **figures,
    ):
        self.machine, self.pci, self.apu = machine, pci, apu
        self.folder = machine.root / "sys/devices/pci0000:00" / pci
        self.node = machine.nodes / str(index + 1) if kfd else None
        self.gpu_id = 40000 + index
        self.render_node = machine.root / f"dev/dri/renderD{128 + index}"
        self.gtt_total, self.gtt_used = 120 * GIB, 0
        self.vram_total, self.vram_used = 512 * MIB, 0
        self.mode = self.kfd_bank = None
        self.set(**figures)

        machine.write(self.folder / "device", "0x1586\n" if gfx == STRIX_HALO else "0x744c\n")
        machine.write(self.folder / "fw_version/mes_fw_version", f"{mes:#010x}\n")
        if not apu:
            machine.write(self.folder / "board_info", "type : cem\n")
        machine.write(self.render_node, "")
        for name in (f"card{index}", self.render_node.name):
            machine.link(self.folder / "drm" / name / "device", self.folder)
            machine.link(f"sys/class/drm/{name}", self.folder / "drm" / name)
        machine.link(f"sys/bus/pci/devices/{pci}", self.folder)
        if kfd:
            self._write_node(gfx, 128 + index, cwsr)

    def _write_node(self, gfx, render_minor, cwsr):
        domain, bus, device, function = (int(n, 16) for n in self.pci.replace(".", ":").split(":"))
        properties = {
            "cpu_cores_count": 0,
            "simd_count": 80,
            "gfx_target_version": gfx,
            "vendor_id": 4098,
            "location_id": bus * 256 + device * 8 + function,
            "domain": domain,
            "drm_render_minor": render_minor,
            "cwsr_size": 19185664 if cwsr else None,
        }
        self.machine.write(self.machine.nodes / "0/properties", "simd_count 0\nlocation_id 0\n")
        self.machine.write(self.node / "properties", lines(properties))
        self.machine.write(self.node / "gpu_id", f"{self.gpu_id}\n")
        self.machine.write("dev/kfd", "")

    def counter(self, name):
        """The file of a figure such as "gtt_used", for Machine.make_unreadable."""
        if name == "kfd_bank":
            return self.node / "mem_banks/0/properties"
        return self.folder / f"mem_info_{name}"

    def flush(self):
        for name in ("gtt_total", "gtt_used", "vram_total", "vram_used"):
            self.machine.write(self.counter(name), f"{getattr(self, name)}\n")
        mode = self.mode or ("gtt" if self.apu and self.vram_total < self.gtt_total else "vram")
        bank = self.kfd_bank or (self.gtt_total if mode == "gtt" else self.vram_total)
        if self.node:
            self.machine.write(self.counter("kfd_bank"), f"heap_type 1\nsize_in_bytes {bank}\n")

    def charge(self, pid, size):
        """Makes KFD say that a real process holds device memory. The pool counters stay."""
        self.machine.write(f"sys/class/kfd/kfd/proc/{pid}/vram_{self.gpu_id}", f"{size}\n")


class Cgroup(Figures):
    """Figures: limit and high (None for no limit), usage, active_file, inactive_file, dirty,
    oom_kills. `limit_file` and `usage_file` are for Machine.make_unreadable."""

    def __init__(self, machine, version, folder, parent):
        self.machine, self.version, self.folder, self.parent = machine, version, folder, parent
        self.limit_file = folder / ("memory.max" if version == 2 else "memory.limit_in_bytes")
        self.usage_file = folder / ("memory.current" if version == 2 else "memory.usage_in_bytes")
        self.limit = self.high = None
        self.usage = self.active_file = self.inactive_file = self.dirty = self.oom_kills = 0

    def flush(self):
        v2 = self.version == 2
        prefix = "" if v2 else "total_"
        stat = {
            f"{prefix}inactive_file": self.inactive_file,
            f"{prefix}active_file": self.active_file,
            "file_dirty" if v2 else "total_dirty": self.dirty,
            "file_writeback" if v2 else "total_writeback": 0,
        }
        write = self.machine.write
        write(self.folder / "memory.stat", lines(stat))
        write(self.usage_file, f"{self.usage}\n")
        events = "memory.events" if v2 else "memory.oom_control"
        write(self.folder / events, f"oom_kill {self.oom_kills}\n")
        if v2:
            write(self.folder / "memory.high", f"{'max' if self.high is None else self.high}\n")
        no_limit = "max" if v2 else V1_UNLIMITED
        write(self.limit_file, f"{no_limit if self.limit is None else self.limit}\n")
