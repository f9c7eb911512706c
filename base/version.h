#ifndef BASE_VERSION_H
#define BASE_VERSION_H

#define ROOMD_VERSION "0.1.0"

#endif
