// SPDX-License-Identifier: BSD-2-Clause
/*
 * A program that posts the receive for a reply only after its send has completed. On a NIC that
 * works, since the acknowledgement is well ahead of the reply. Here the reply carries it.
 */
#include <stdio.h>

#include "tests/soft/rig.h"

#define ROUNDS 1000
/* After an RNR NAK, the reply is not sent again until the RNR timer has run out. */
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
	struct end client, server;
	struct connection out = { .end = &client }, back = { .end = &server };
	int prompt = 0;

	end_open(&client, 4096, false);
	end_open(&server, 4096, false);
	out.qp = qp_make(&client, IBV_QPT_RC, 4);
	back.qp = qp_make(&server, IBV_QPT_RC, 4);
	qp_connect(&client, out.qp, back.qp->qp_num);
	qp_connect(&server, back.qp, out.qp->qp_num);
	for (int round = 0; round < ROUNDS; round++) {
		bool received;

		post_receive(&back, 0, 8);
		post_work(&out, IBV_WR_SEND, 64, 8);
		MUST(!next_completion(&server).status);
		post_work(&back, IBV_WR_SEND, 64, 8);
		MUST(!next_completion(&client).status);
		post_receive(&out, 0, 8);
		received = receives_promptly(&client);
		prompt += received;
		MUST(!next_completion(&server).status);
		MUST(received || !next_completion(&client).status);
	}
	printf("%d of %d replies found their receive at once\n", prompt, ROUNDS);
	/* The service thread may come between, and send an RNR NAK. */
	MUST(prompt > ROUNDS / 4);
	end_close(&client);
	end_close(&server);
	return 0;
}
