/* SPDX-License-Identifier: BSD-2-Clause */
/* A host's GUID. Connection managers tell their peers apart by it. */
#ifndef SOFT_HCA_GUID_H
#define SOFT_HCA_GUID_H

#include <stdint.h>

/* Of the calling thread's network namespace, in host order. It lasts until the next boot. */
uint64_t host_guid(void);

#endif
