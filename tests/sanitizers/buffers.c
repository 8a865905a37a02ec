// SPDX-License-Identifier: BSD-2-Clause
/*
 * Uses buffers between two QPs of one process, rightly or wrongly. After each case it says how
 * many errors memcheck has counted in it, since that tool shows like ones only once.
 *
 *	buffers [right CASE...] [wrong CASE...]
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "providers/soft/os/memcheck.h"
#include "tests/soft/rig.h"

#ifndef VALGRIND_COUNT_ERRORS
#define VALGRIND_COUNT_ERRORS 0
#endif

/* Several packets, and no whole number of AddressSanitizer's granules. */
#define BYTES 70003
#define FILL 0x5a

static struct end ours, theirs;
static struct connection to_them, to_us;
static bool wrong;
/* On the heap, and registered at our end. */
static uint8_t *volatile buffer;
static struct ibv_mr *mr;

static void post(enum ibv_wr_opcode opcode, uint64_t wr_id, unsigned int flags)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr,
			       opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : BYTES, mr->lkey };
	struct ibv_send_wr *bad, wr = { .wr_id = wr_id,
					.sg_list = &sge,
					.num_sge = 1,
					.opcode = opcode,
					.send_flags = flags,
					.wr.rdma = { (uintptr_t)theirs.memory, theirs.mr->rkey } };

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.compare_add = 0;
		wr.wr.atomic.rkey = theirs.mr->rkey;
	}
	MUST(!ibv_post_send(to_them.qp, &wr, &bad));
}

static void post_buffer(uint64_t wr_id)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, BYTES, mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = wr_id, .sg_list = &sge, .num_sge = 1 };

	MUST(!ibv_post_recv(to_them.qp, &wr, &bad));
}

static void complete(void)
{
	MUST(!next_completion(&ours).status);
}

/* memcheck reports an undefined byte only where something depends on it. */
static NOINLINE void look_at_buffer(void)
{
	static volatile int seen;

	if (buffer[1] == FILL)
		seen++;
}

static void free_if_wrong(void)
{
	if (!wrong)
		return;
	free(buffer);
	buffer = NULL;
}

static void complete_and_look(void)
{
	if (wrong)
		look_at_buffer();
	complete();
	MUST(is_all(buffer, 8, FILL));
	look_at_buffer();
}

static void receive_into_freed(void)
{
	post_buffer(1);
	free_if_wrong();
	succeed(&to_us, IBV_WR_SEND, 0, BYTES);
	complete();
}

static void write_into_freed(void)
{
	free_if_wrong();
	succeed(&to_us, IBV_WR_RDMA_WRITE, 0, BYTES);
}

static void read_into_freed(void)
{
	post(IBV_WR_RDMA_READ, 1, IBV_SEND_SIGNALED);
	free_if_wrong();
	complete();
}

static void send_from_freed(void)
{
	free_if_wrong();
	post(IBV_WR_RDMA_WRITE, 1, IBV_SEND_SIGNALED);
	complete();
}

static void peer_reads_freed(void)
{
	free_if_wrong();
	succeed(&to_us, IBV_WR_RDMA_READ, 0, BYTES);
}

static void early_read(void)
{
	post(IBV_WR_RDMA_READ, 1, IBV_SEND_SIGNALED);
	complete_and_look();
	MUST(is_all(buffer, BYTES, FILL));
}

static void early_atomic(void)
{
	post(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, IBV_SEND_SIGNALED);
	complete_and_look();
}

static void early_receive(void)
{
	post_buffer(1);
	succeed(&to_us, IBV_WR_SEND, 0, BYTES);
	complete_and_look();
	MUST(is_all(buffer, BYTES, FILL));
}

/* The data is in the buffer by the time that the peer has it back. */
static void early_forwarded(void)
{
	post_receive(&to_us, 0, BYTES);
	post(IBV_WR_RDMA_READ, 1, IBV_SEND_SIGNALED);
	post(IBV_WR_SEND, 2, IBV_SEND_FENCE);
	MUST(!next_completion(&theirs).status);
	complete_and_look();
}

/* The rest are right, though they may not look it. */
static void one_buffer_for_all(void)
{
	post_buffer(1);
	post_buffer(2);
	memset(buffer, FILL, BYTES);
	succeed(&to_us, IBV_WR_SEND, 0, BYTES);
	succeed(&to_us, IBV_WR_SEND, 0, BYTES);
	complete();
	complete();
	post_buffer(3);
	look_at_buffer();
}

static void spin_on_unsignalled(void)
{
	double deadline = seconds_now() + 60;

	post(IBV_WR_RDMA_READ, 1, 0);
	while (((volatile uint8_t *)buffer)[BYTES - 1] != FILL) {
		MUST(seconds_now() < deadline);
		look_at_buffer();
		usleep(100);
	}
}

static void never_polled(void)
{
	post_buffer(1);
	succeed(&to_us, IBV_WR_SEND, 0, BYTES);
	MUST(!ibv_modify_qp(to_them.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET },
			    IBV_QP_STATE));
	look_at_buffer();
}

static void run(void (*body)(void))
{
	buffer = MUST(calloc(1, BYTES));
	mr = MUST(ibv_reg_mr(ours.pd, buffer, BYTES, ALL_ACCESS));
	memset(theirs.memory, FILL, BYTES);
	to_them = (struct connection){ .end = &ours, .qp = qp_make(&ours, IBV_QPT_RC, 4) };
	to_us = (struct connection){ .end = &theirs,
				     .qp = qp_make(&theirs, IBV_QPT_RC, 4),
				     .peer = { .rkey = mr->rkey, .address = (uintptr_t)buffer } };
	qp_connect(&ours, to_them.qp, to_us.qp->qp_num);
	qp_connect(&theirs, to_us.qp, to_them.qp->qp_num);
	body();
	MUST(!ibv_destroy_qp(to_them.qp) && !ibv_destroy_qp(to_us.qp) && !ibv_dereg_mr(mr));
	free(buffer);
}

#define CASE(function)              \
	{                           \
#function, function \
	}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*body)(void);
	} cases[] = {
		CASE(receive_into_freed), CASE(write_into_freed),    CASE(read_into_freed),
		CASE(send_from_freed),	  CASE(peer_reads_freed),    CASE(early_read),
		CASE(early_atomic),	  CASE(early_receive),	     CASE(early_forwarded),
		CASE(one_buffer_for_all), CASE(spin_on_unsignalled), CASE(never_polled),
	};

	end_open(&ours, BYTES, false);
	end_open(&theirs, BYTES, false);
	for (char **word = argv + 1; *word; word++) {
		unsigned int before = VALGRIND_COUNT_ERRORS;
		size_t i = 0;

		if (!strcmp(*word, "right") || !strcmp(*word, "wrong")) {
			wrong = **word == 'w';
			continue;
		}
		while (strcmp(cases[i].name, *word) != 0)
			MUST(++i < ARRAY_SIZE(cases));
		run(cases[i].body);
		fprintf(stderr, "%s %s: %u\n", wrong ? "wrong" : "right", *word,
			VALGRIND_COUNT_ERRORS - before);
	}
	end_close(&ours);
	end_close(&theirs);
	return 0;
}
