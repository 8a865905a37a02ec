/* SPDX-License-Identifier: BSD-2-Clause */
/* A made-up machine for each test: a sysfs in a temporary folder, and a fresh fake kernel. */
#ifndef TESTS_CORE_MACHINE_H
#define TESTS_CORE_MACHINE_H

#include "tests/core/checks.h"
#include "tests/core/fake_kernel.h"

/* Writes a file below sysfs, with the folders that it needs. */
void machine_write(const char *text, const char *path_format, ...) PRINTF(2, 3);

/* @node is N of uverbsN, or -1 for none. The fake provider matches the @node_desc "fake". */
void machine_add_device(const char *name, int node, const char *node_desc);

/* Fixtures. The last two make a struct rig the test's state, on fake0 or hollow0. */
int machine_empty(void **state);
int machine_with_kernel_device(void **state);
int machine_with_software_device(void **state);

/* Closes the rig, and fails if any object or descriptor is left. */
int machine_end(void **state);

#define EMPTY_TEST(test) cmocka_unit_test_setup_teardown(test, machine_empty, machine_end)
#define KERNEL_TEST(test)                                                              \
	{                                                                              \
#test " (kernel)", test, machine_with_kernel_device, machine_end, NULL \
	}
#define SOFTWARE_TEST(test)                                                                \
	{                                                                                  \
#test " (software)", test, machine_with_software_device, machine_end, NULL \
	}
#define BOTH_TESTS(test) KERNEL_TEST(test), SOFTWARE_TEST(test)

/* The fake kernel answers this command with @error from now on. */
void kernel_fails(uint32_t command, int error);

#define LAST_REQUEST(type) ((const struct ib_uverbs_##type *)fake_kernel.last_request)

#endif
