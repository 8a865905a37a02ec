// SPDX-License-Identifier: BSD-2-Clause
/* What is particular to the mlx5 provider, or out of the conformance suite's reach. */
#include <stdlib.h>

#include "tests/mlx5/provider/fixture.h"

int main(int argc, char **argv)
{
	int failures;

	setenv("ANYVERBS_LOG", "warn", 1);
	mlx5_model_use_steps(NULL);
	if (argc > 1 && !strcmp(argv[1], "--slow"))
		return run_slow_tests();
	failures = run_posting_tests();
	failures += run_objects_tests();
	return failures + run_device_tests();
}
