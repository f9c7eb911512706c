/* linux/kfd_ioctl.h includes this header only for its integer types, and Debian 12 lacks it. */
#include <linux/types.h>
