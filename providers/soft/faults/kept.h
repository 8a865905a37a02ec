/* SPDX-License-Identifier: BSD-2-Clause */
/* The faults that anyverbs fault --keep has left with the process, for contexts that it opens. */
#ifndef SOFT_FAULTS_KEPT_H
#define SOFT_FAULTS_KEPT_H

#include "providers/soft/abi/fault_setting.h"

/*
 * Keeps all of @setting, or without @all only what changes or ends a fault that is kept. Returns
 * false, having kept none, if there would be too many.
 */
bool kept_faults_add(const struct setting *setting, bool all);
/* As they stand now: times are what is left of them. */
void kept_faults_get(struct setting *setting);

#endif
