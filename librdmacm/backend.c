/* SPDX-License-Identifier: BSD-2-Clause */
/* The one place that names the back ends. */
#include "librdmacm/backend.h"

extern const struct cm_backend kernel_backend;
extern const struct cm_backend soft_backend;

const struct cm_backend *const cm_backends[CM_BACKENDS] = {
	[CM_BACKEND_KERNEL] = &kernel_backend,
	[CM_BACKEND_SOFT] = &soft_backend,
};
