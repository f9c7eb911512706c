/* `roomd-engine --check-ops`: a backend's operations against the CPU's plainest code. */
#ifndef ENGINE_WORKER_CHECK_CHECK_OPS_H
#define ENGINE_WORKER_CHECK_CHECK_OPS_H

/* Prints "NAME: right, error E", "NAME: wrong, error E" or "NAME: unsupported" for each case. The
 * name is out before the case runs, so it shows where a crash was. `pci` may be "". Exits with 1
 * if a case was wrong. */
_Noreturn void check_ops_main(const char *backend_name, const char *pci);

#endif
