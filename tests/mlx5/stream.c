// SPDX-License-Identifier: BSD-2-Clause
/*
 * Runs a seeded stream of random requests on the model, and prints all that the card saw and all
 * that the program got back. Two providers that print the same are the same to a card.
 *
 * Each random number is drawn in a statement of its own, so that a seed means one stream.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "rig.h"

#define ROUNDS 40
#define ACTIONS_PER_ROUND 150
/* A little more than a 16-bit counter holds. */
#define RECEIVES_TO_WRAP 66000
#define MAX_CHAIN 6
#define MAX_SGES 12
#define MAX_INLINE 700
#define PIECE_BYTES 300
#define CQ_DEPTH 300
/* More than have a BlueFlame register to themselves. */
#define IDLE_QPS 6

struct request {
	struct ibv_send_wr wr;
	struct ibv_sge sges[MAX_SGES];
};

/* Two QPs, of which the first sends to the second. */
struct round {
	struct ibv_qp_init_attr_ex attr;
	struct ibv_qp *sender;
	struct ibv_qp *receiver;
	struct ibv_ah *ah;
	bool builder;
	uint64_t posted;
	uint64_t completed;
	uint64_t received;
	bool failed;
};

/* The last two run one RC connection, without faults, until its counters have wrapped. */
static enum mode {
	PLAIN,
	THREAD_DOMAINS,
	WRAP_RECV,
	WRAP_SHARED
} mode;

static struct rig rig;
static struct ibv_comp_channel *channel;
static struct ibv_cq_ex *cq;
static uint64_t random_state;

static uint64_t random64(void)
{
	random_state = random_state * UINT64_C(6364136223846793005) + 1442695040888963407;
	return random_state ^ random_state >> 29;
}

static uint32_t below(uint32_t bound)
{
	return (random64() >> 32) % bound;
}

static bool one_in(uint32_t count)
{
	return !below(count);
}

static bool fault_one_in(uint32_t count)
{
	return mode < WRAP_RECV && one_in(count);
}

static struct ibv_sge random_sge(uint32_t length)
{
	return rig_sge(&rig, below(RIG_BYTES - length), length);
}

static enum ibv_wr_opcode random_opcode(enum ibv_qp_type type)
{
	/* UD does the first two, and UC the first four. */
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND,
		IBV_WR_SEND_WITH_IMM,
		IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_RDMA_READ,
		IBV_WR_ATOMIC_CMP_AND_SWP,
		IBV_WR_ATOMIC_FETCH_AND_ADD,
		IBV_WR_SEND_WITH_INV,
	};

	if (type == IBV_QPT_UD || mode >= WRAP_RECV)
		return opcodes[below(2)];
	return opcodes[below(type == IBV_QPT_UC ? 4 : ARRAY_SIZE(opcodes))];
}

static bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static void choose_data(const struct round *round, struct ibv_send_wr *wr)
{
	uint32_t room = round->attr.cap.max_inline_data;

	if (is_atomic(wr->opcode)) {
		wr->num_sge = 1;
		wr->sg_list[0] = random_sge(8);
		return;
	}
	if (room && wr->opcode != IBV_WR_RDMA_READ && one_in(3))
		wr->send_flags |= IBV_SEND_INLINE;
	wr->num_sge = below(round->attr.cap.max_send_sge + 1);
	for (int i = 0; i < wr->num_sge; i++) {
		struct ibv_sge *sge = &wr->sg_list[i];

		*sge = random_sge(one_in(10) ? 0 : below(PIECE_BYTES));
		if (wr->send_flags & IBV_SEND_INLINE) {
			sge->length = one_in(4) ? room : min(sge->length, room);
			sge->addr = (uintptr_t)rig.memory + below(RIG_BYTES - MAX_INLINE);
			room -= sge->length;
		} else if (fault_one_in(1000)) {
			sge->lkey++;
		}
	}
}

static void choose_request(struct round *round, struct request *request)
{
	struct ibv_send_wr *wr = &request->wr;
	uint64_t remote = RIG_IOVA + below(RIG_BYTES / 2);
	uint32_t rkey = rig.mr->rkey + fault_one_in(300);

	*wr = (struct ibv_send_wr){ .wr_id = ++round->posted, .sg_list = request->sges };
	wr->opcode = random_opcode(round->attr.qp_type);
	wr->imm_data = random64();
	if (wr->opcode == IBV_WR_SEND_WITH_INV && !fault_one_in(30))
		wr->invalidate_rkey = MLX5_MODEL_WINDOW_KEY;
	wr->send_flags = below(8) & (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED);
	if (round->posted - round->completed == round->attr.cap.max_send_wr)
		wr->send_flags |= IBV_SEND_SIGNALED;
	choose_data(round, wr);

	if (round->ah) {
		wr->wr.ud.ah = round->ah;
		wr->wr.ud.remote_qpn = round->receiver->qp_num;
		wr->wr.ud.remote_qkey = one_in(8) ? (uint32_t)random64() : RIG_QKEY;
	} else if (is_atomic(wr->opcode)) {
		wr->wr.atomic.remote_addr = fault_one_in(200) ? remote : remote & ~7;
		wr->wr.atomic.rkey = rkey;
		wr->wr.atomic.compare_add = random64();
		wr->wr.atomic.swap = random64();
	} else {
		wr->wr.rdma.remote_addr = remote;
		wr->wr.rdma.rkey = rkey;
	}
}

static void build_operation(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
	switch (wr->opcode) {
	case IBV_WR_SEND:
		return ibv_wr_send(qp);
	case IBV_WR_SEND_WITH_IMM:
		return ibv_wr_send_imm(qp, wr->imm_data);
	case IBV_WR_SEND_WITH_INV:
		return ibv_wr_send_inv(qp, wr->invalidate_rkey);
	case IBV_WR_RDMA_WRITE:
		return ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr,
					     wr->imm_data);
	case IBV_WR_RDMA_READ:
		return ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					     wr->wr.atomic.compare_add, wr->wr.atomic.swap);
	default:
		return ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					       wr->wr.atomic.compare_add);
	}
}

static void build_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	const struct ibv_sge *sges = wr->sg_list;
	bool single = wr->num_sge == 1 && !one_in(3);
	struct ibv_data_buf buffers[MAX_SGES];

	for (int i = 0; i < wr->num_sge; i++)
		buffers[i] =
			(struct ibv_data_buf){ (void *)(uintptr_t)sges[i].addr, sges[i].length };

	if (wr->send_flags & IBV_SEND_INLINE && single)
		ibv_wr_set_inline_data(qp, buffers[0].addr, buffers[0].length);
	else if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data_list(qp, wr->num_sge, buffers);
	else if (single)
		ibv_wr_set_sge(qp, sges[0].lkey, sges[0].addr, sges[0].length);
	else
		ibv_wr_set_sge_list(qp, wr->num_sge, sges);
}

static void build_chain(struct round *round, const struct ibv_send_wr *wr)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(round->sender);
	uint64_t posted_before = wr->wr_id - 1;

	ibv_wr_start(qp);
	for (; wr; wr = wr->next) {
		bool data_first = one_in(2);

		build_operation(qp, wr);
		if (data_first)
			build_data(qp, wr);
		if (round->ah)
			ibv_wr_set_ud_addr(qp, round->ah, wr->wr.ud.remote_qpn,
					   wr->wr.ud.remote_qkey);
		if (!data_first)
			build_data(qp, wr);
	}
	if (one_in(12)) {
		ibv_wr_abort(qp);
		round->posted = posted_before;
	} else {
		MUST(!ibv_wr_complete(qp));
	}
}

static void post_sends(struct round *round)
{
	uint32_t room = round->attr.cap.max_send_wr - (round->posted - round->completed);
	uint32_t count = one_in(2) ? 1 : 1 + below(MAX_CHAIN);
	struct request chain[MAX_CHAIN];
	struct ibv_send_wr *bad;

	count = min(count, room);
	if (!count)
		return;
	for (uint32_t i = 0; i < count; i++) {
		choose_request(round, &chain[i]);
		chain[i].wr.next = i + 1 < count ? &chain[i + 1].wr : NULL;
	}
	/* Among these are all the syndromes that a card has, and some that it has not. */
	if (fault_one_in(60))
		mlx5_model_fail_send(1 + below(0x23));
	if (round->builder && !one_in(5))
		build_chain(round, &chain[0].wr);
	else
		MUST(!ibv_post_send(round->sender, &chain[0].wr, &bad));
}

/* Often overfills the queue, so that its depth is compared too. */
static void post_receives(struct round *round)
{
	struct ibv_sge sges[MAX_CHAIN][MAX_SGES];
	struct ibv_recv_wr chain[MAX_CHAIN], *bad = NULL;
	uint32_t count = 1 + below(MAX_CHAIN);
	int error;

	for (uint32_t i = 0; i < count; i++) {
		struct ibv_recv_wr *wr = &chain[i];

		*wr = (struct ibv_recv_wr){ .wr_id = random64(), .sg_list = sges[i] };
		wr->next = i + 1 < count ? wr + 1 : NULL;
		wr->num_sge = 1 + below(round->attr.cap.max_recv_sge);
		/* The vendor's provider hands an SRQ's empty segments to the card, as 2 GiB. */
		for (int j = 0; j < wr->num_sge; j++)
			sges[i][j] = random_sge(
				!round->attr.srq && one_in(10) ? 0 : 1 + below(PIECE_BYTES));
		if (!fault_one_in(200))
			sges[i][wr->num_sge - 1] = random_sge(MAX_SGES * PIECE_BYTES + 40);
	}
	error = round->attr.srq ? ibv_post_srq_recv(round->attr.srq, chain, &bad)
				: ibv_post_recv(round->receiver, chain, &bad);
	if (error)
		printf("refused: error %d at %td\n", error, bad - chain);
}

/* Prints the fields that the manual defines for this kind of completion. */
static void report(struct round *round, const struct ibv_wc *wc)
{
	printf("completion: id %" PRIx64 " qp %x status %d", wc->wr_id, wc->qp_num, wc->status);
	if (wc->qp_num == round->sender->qp_num)
		round->completed = wc->wr_id;
	else
		round->received++;
	if (wc->status) {
		printf(" vendor %x\n", wc->vendor_err);
		round->failed = true;
		return;
	}
	printf(" opcode %d", wc->opcode);
	if (wc->opcode != IBV_WC_SEND && wc->opcode != IBV_WC_RDMA_WRITE)
		printf(" length %u", wc->byte_len);
	if (wc->opcode & IBV_WC_RECV)
		printf(" flags %x imm %x from %x lid %x sl %u path %u", wc->wc_flags,
		       wc->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV) ? wc->imm_data : 0,
		       wc->src_qp, wc->slid, wc->sl, wc->dlid_path_bits);
	putchar('\n');
}

static struct ibv_wc current_completion(void)
{
	struct ibv_wc wc = { .wr_id = cq->wr_id,
			     .status = cq->status,
			     .qp_num = ibv_wc_read_qp_num(cq) };

	if (wc.status) {
		wc.vendor_err = ibv_wc_read_vendor_err(cq);
		return wc;
	}
	wc.opcode = ibv_wc_read_opcode(cq);
	wc.wc_flags = ibv_wc_read_wc_flags(cq);
	wc.byte_len = ibv_wc_read_byte_len(cq);
	wc.imm_data = ibv_wc_read_imm_data(cq);
	wc.src_qp = ibv_wc_read_src_qp(cq);
	wc.slid = ibv_wc_read_slid(cq);
	wc.sl = ibv_wc_read_sl(cq);
	wc.dlid_path_bits = ibv_wc_read_dlid_path_bits(cq);
	MUST(ibv_wc_read_completion_ts(cq));
	return wc;
}

static void poll_some(struct round *round)
{
	int wanted = 1 + below(16);
	struct ibv_wc wc[16];
	int count = 0;

	if (one_in(2)) {
		count = ibv_poll_cq(ibv_cq_ex_to_cq(cq), wanted, wc);
	} else if (!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 })) {
		do
			wc[count++] = current_completion();
		while (count < wanted && !ibv_next_poll(cq));
		ibv_end_poll(cq);
	}
	MUST(count >= 0);
	for (int i = 0; i < count; i++)
		report(round, &wc[i]);
}

static void take_event_and_arm(void)
{
	struct ibv_cq *signalled;
	void *context;

	if (!ibv_get_cq_event(channel, &signalled, &context)) {
		puts("event:");
		ibv_ack_cq_events(signalled, 1);
	}
	MUST(!ibv_req_notify_cq(ibv_cq_ex_to_cq(cq), one_in(2)));
}

/* The vendor's provider updates the CQ's record only at the next poll. */
static void resize(void)
{
	MUST(!ibv_resize_cq(ibv_cq_ex_to_cq(cq), CQ_DEPTH << below(3)));
	MUST(!ibv_poll_cq(ibv_cq_ex_to_cq(cq), 0, NULL));
}

/* Drops whatever completions the two QPs still have. */
static void reconnect(struct round *round)
{
	rig_set_state(round->sender, IBV_QPS_RESET);
	rig_set_state(round->receiver, IBV_QPS_RESET);
	rig_connect(&rig, round->sender, round->receiver->qp_num);
	rig_connect(&rig, round->receiver, round->sender->qp_num);
	round->completed = round->posted;
	round->failed = false;
}

static struct ibv_ah *random_address(void)
{
	struct ibv_ah_attr path = setup_path(rig.context, rig.port.lid ? 0 : below(4));

	path.is_global |= one_in(2);
	path.sl = below(rig.port.lid ? 16 : 8);
	path.src_path_bits = below(128);
	path.static_rate = below(IBV_RATE_600_GBPS + 1);
	path.grh.traffic_class = below(256);
	path.grh.hop_limit = 1 + below(255);
	/* Without a flow label, a provider may choose any UDP port. */
	path.grh.flow_label = 1 + below(0xfffff);
	return MUST(ibv_create_ah(rig.pd, &path));
}

static struct ibv_qp *create_qp(struct ibv_qp_init_attr_ex attr)
{
	return MUST(ibv_create_qp_ex(rig.context, &attr));
}

static void start_round(struct round *round, struct ibv_pd *pd)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	struct ibv_qp_init_attr_ex *attr = &round->attr;

	attr->send_cq = attr->recv_cq = ibv_cq_ex_to_cq(cq);
	attr->comp_mask = IBV_QP_INIT_ATTR_PD;
	attr->pd = pd;
	attr->qp_type = types[below(ARRAY_SIZE(types))];
	attr->sq_sig_all = one_in(3);
	attr->cap.max_send_wr = 1 + below(40);
	attr->cap.max_recv_wr = 1 + below(40);
	attr->cap.max_send_sge = 1 + below(one_in(2) ? 2 : MAX_SGES);
	attr->cap.max_recv_sge = 1 + below(one_in(2) ? 2 : MAX_SGES);
	attr->cap.max_inline_data = one_in(4) ? 0 : below(MAX_INLINE);

	if (mode >= WRAP_RECV) {
		attr->qp_type = IBV_QPT_RC;
		attr->cap = (struct ibv_qp_cap){ 32, 32, 3, 1, 40 };
	}

	round->builder = one_in(2);
	if (round->builder) {
		attr->comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr->send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
		if (attr->qp_type != IBV_QPT_UD)
			attr->send_ops_flags |=
				IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
		if (attr->qp_type == IBV_QPT_RC)
			attr->send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ |
						IBV_QP_EX_WITH_SEND_WITH_INV |
						IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
						IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	}
	if (mode < WRAP_RECV ? one_in(3) : mode == WRAP_SHARED) {
		struct ibv_srq_init_attr shared = { .attr = { attr->cap.max_recv_wr,
							      attr->cap.max_recv_sge, 0 } };

		attr->srq = MUST(ibv_create_srq(pd, &shared));
	}
	if (attr->qp_type == IBV_QPT_UD)
		round->ah = random_address();
	round->sender = create_qp(*attr);
	round->receiver = create_qp(*attr);
	reconnect(round);
}

static void act(struct round *round)
{
	uint32_t choice = below(100);

	if (round->failed && one_in(6))
		reconnect(round);
	else if (choice < 40)
		post_sends(round);
	else if (choice < 62)
		post_receives(round);
	else if (choice < 94)
		poll_some(round);
	else if (choice < 99)
		take_event_and_arm();
	else
		resize();
	mlx5_model_step();
}

static void run_round(struct ibv_pd *pd)
{
	struct ibv_qp *idle[IDLE_QPS];
	unsigned int idle_count = below(IDLE_QPS + 1);
	struct round round = { 0 };
	uint64_t digest = 0;

	for (unsigned int i = 0; i < idle_count; i++)
		idle[i] = create_qp((struct ibv_qp_init_attr_ex){ .send_cq = ibv_cq_ex_to_cq(cq),
								  .recv_cq = ibv_cq_ex_to_cq(cq),
								  .cap = { 1, 1, 1, 1, 0 },
								  .qp_type = IBV_QPT_RC,
								  .comp_mask = IBV_QP_INIT_ATTR_PD,
								  .pd = rig.pd });
	start_round(&round, pd);
	for (int i = 0;
	     mode < WRAP_RECV ? i < ACTIONS_PER_ROUND : round.received < RECEIVES_TO_WRAP; i++)
		act(&round);

	for (size_t i = 0; i < RIG_BYTES; i++)
		digest = digest * 31 + rig.memory[i];
	printf("memory: %" PRIx64 "\n", digest);

	MUST(!ibv_destroy_qp(round.sender));
	MUST(!ibv_destroy_qp(round.receiver));
	MUST(!round.ah || !ibv_destroy_ah(round.ah));
	MUST(!round.attr.srq || !ibv_destroy_srq(round.attr.srq));
	while (idle_count)
		MUST(!ibv_destroy_qp(idle[--idle_count]));
}

/* In a thread domain, QPs have a register that the provider allocated for them. */
static void run_rounds_with_thread_domain(void)
{
	struct ibv_td *td = MUST(ibv_alloc_td(rig.context, &(struct ibv_td_init_attr){ 0 }));
	struct ibv_parent_domain_init_attr attr = { .pd = rig.pd, .td = td };
	struct ibv_pd *parent = MUST(ibv_alloc_parent_domain(rig.context, &attr));

	for (int i = 0; i < ROUNDS; i++)
		run_round(one_in(4) ? parent : rig.pd);
	MUST(!ibv_dealloc_pd(parent));
	MUST(!ibv_dealloc_td(td));
}

static enum mode parse_mode(const char *option)
{
	static const char *const options[] = { "", "--thread-domains", "--wrap-recv",
					       "--wrap-srq" };

	for (size_t i = 0; i < ARRAY_SIZE(options); i++)
		if (!strcmp(option, options[i]))
			return i;
	errx(2, "unknown option %s", option);
}

int main(int argc, char **argv)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = CQ_DEPTH,
		.wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
	};

	if (argc < 3 || argc > 4)
		errx(2, "usage: %s DEVICE SEED [--thread-domains|--wrap-recv|--wrap-srq]", argv[0]);
	random_state = strtoull(argv[2], NULL, 0);
	mode = parse_mode(argv[3] ?: "");
	printf("library: %s\n", dlsym(RTLD_DEFAULT, "anyverbs_version") ? "ours" : "stock");

	mlx5_model_use_steps(stdout);
	rig_open(&rig, argv[1]);
	for (size_t i = 0; i < RIG_BYTES; i++)
		rig.memory[i] = below(256);
	attr.channel = channel = MUST(ibv_create_comp_channel(rig.context));
	MUST(!fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	cq = MUST(ibv_create_cq_ex(rig.context, &attr));

	if (mode == THREAD_DOMAINS)
		run_rounds_with_thread_domain();
	else
		for (int i = 0; i < (mode == PLAIN ? ROUNDS : 1); i++)
			run_round(rig.pd);

	MUST(!ibv_destroy_cq(ibv_cq_ex_to_cq(cq)));
	MUST(!ibv_destroy_comp_channel(channel));
	rig_close(&rig);
	return 0;
}
