// SPDX-License-Identifier: BSD-2-Clause
/*
 * A program that posts the receive for a reply only after its send has completed. A card forgives
 * that, since the acknowledgement is well ahead of the reply. Here the reply carries it.
 */
#include <stdio.h>

#include "tests/soft/rig.h"

#define ROUNDS 1000
/* A refused reply is not sent again until its sender has heard of that, and waited. */
#define PROMPT_POLLS 100

static bool receives_promptly(struct end *end)
{
	struct ibv_wc wc;

	for (int i = 0; i < PROMPT_POLLS; i++)
		if (ibv_poll_cq(end->cq, 1, &wc))
			return wc.opcode == IBV_WC_RECV;
	return false;
}

int main(void)
{
	struct end asker, replier;
	struct link out = { .end = &asker }, back = { .end = &replier };
	int prompt = 0;

	end_open(&asker, 4096, false);
	end_open(&replier, 4096, false);
	out.qp = qp_make(&asker, IBV_QPT_RC, 4);
	back.qp = qp_make(&replier, IBV_QPT_RC, 4);
	qp_join(&asker, out.qp, back.qp->qp_num);
	qp_join(&replier, back.qp, out.qp->qp_num);
	for (int round = 0; round < ROUNDS; round++) {
		bool received;

		post_receive(&back, 0, 8);
		post_work(&out, IBV_WR_SEND, 64, 8);
		MUST(!next_completion(&replier).status);
		post_work(&back, IBV_WR_SEND, 64, 8);
		MUST(!next_completion(&asker).status);
		post_receive(&out, 0, 8);
		received = receives_promptly(&asker);
		prompt += received;
		MUST(!next_completion(&replier).status);
		MUST(received || !next_completion(&asker).status);
	}
	printf("%d of %d replies found their receive at once\n", prompt, ROUNDS);
	/* The service thread may come between, and is as strict as a card. */
	MUST(prompt > ROUNDS / 4);
	end_close(&asker);
	end_close(&replier);
	return 0;
}
