// SPDX-License-Identifier: BSD-2-Clause
/* For narrow-path, which makes the networks. */
#include "tests/conformance/harness/suite.h"

#define LENGTH 300001

TEST(long_messages_arrive, RC)
{
	struct buffer source = buffer_filled(near, LENGTH, 1), back = buffer_new(near, LENGTH);
	struct buffer inbox = buffer_new(far, LENGTH), target = buffer_new(far, LENGTH);
	struct qp a, b;

	connect_pair(&a, &b);
	for (int round = 0; round < 20; round++) {
		post_recv(&b, 1, inbox);
		post(&a, send_of(1, source));
		post(&a, write_of(2, source, target));
		post(&a, read_of(3, back, target));
		for (int id = 1; id <= 3; id++)
			sent(&a, id);
		received(&b, 1);
	}
	expect_pattern(inbox, 1);
	expect_pattern(back, 1);
	fill(inbox, 0);
	succeed(&b, read_of(4, slice(inbox, 0, 20000), slice(source, 0, 20000)));
	expect_pattern(slice(inbox, 0, 20000), 1);
}
