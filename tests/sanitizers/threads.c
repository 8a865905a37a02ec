// SPDX-License-Identifier: BSD-2-Clause
/* A correct program, in which ThreadSanitizer must find no race and no cycle of locks. */
#include "tests/soft/rig.h"

/* Longer messages are not copied by memcpy(), and so not seen. */
#define BYTES 200

static void do_nothing(int socket, void *unused)
{
}

int main(void)
{
	struct connection to_them, to_us;
	struct end ours, theirs;

	end_open(&ours, BYTES, false);
	end_open(&theirs, BYTES, false);
	to_them = (struct connection){ .end = &ours, .qp = qp_make(&ours, IBV_QPT_RC, 1) };
	to_us = (struct connection){ .end = &theirs, .qp = qp_make(&theirs, IBV_QPT_RC, 1) };
	qp_connect(&ours, to_them.qp, to_us.qp->qp_num);
	qp_connect(&theirs, to_us.qp, to_them.qp->qp_num);
	/* Enough for this thread to earn a bias. The other end's service thread places each. */
	for (int i = 1; i < 20; i++) {
		struct ibv_wc wc;

		for (int j = 0; j < 300; j++)
			MUST(!ibv_poll_cq(theirs.cq, 1, &wc));
		memset(ours.memory, i, BYTES);
		post_receive(&to_us, 0, BYTES);
		succeed(&to_them, IBV_WR_SEND, 0, BYTES);
		MUST(!next_completion(&theirs).status && is_all(theirs.memory, BYTES, i));
	}
	end_close(&ours);
	child_finish(child_start(do_nothing, NULL));
	end_close(&theirs);
	return 0;
}
