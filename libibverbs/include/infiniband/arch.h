/* SPDX-License-Identifier: BSD-2-Clause */
/* Byte swapping for older programs. New ones use htobe64() and be64toh(). */
#ifndef INFINIBAND_ARCH_H
#define INFINIBAND_ARCH_H

#include <endian.h>
#include <stdint.h>

#ifndef ntohll
#define htonll(value) htobe64(value)
#define ntohll(value) be64toh(value)
#endif

#endif
