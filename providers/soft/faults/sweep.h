/* SPDX-License-Identifier: BSD-2-Clause */
/* A context's entry in the record of anyverbs sweep. */
#ifndef SOFT_FAULTS_SWEEP_H
#define SOFT_FAULTS_SWEEP_H

#include "providers/soft/abi/sweep.h"

/* For a context that is being opened. NULL outside a sweep. Sets @spared if it takes no faults. */
struct sweep_context *sweep_join(bool *spared);

#endif
