// SPDX-License-Identifier: BSD-2-Clause
/*
 * One process of the soak. A requester looks into its responder's memory as each request completes,
 * so a false success shows even if the responder has been killed.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/mman.h>

#include <infiniband/anyverbs.h>
#include <rdma/rdma_cma.h>

#include "soak.h"

#define FIRST_PORT 7000
#define TICK_MS 20
/* 4.3 s, and eight tries: much longer than a stop or a flap, even on a busy machine. */
#define ACK_TIMEOUT 20
#define MAX_ENDS 256
/* The index of a connection's end in `ends`, its round, and what the request is. */
#define WR_ID(end, round, step) ((uint64_t)((end)-ends) << 40 | (uint64_t)(round) << 8 | (step))

enum step {
	WRITE,
	READ,
	SEND,
	RECEIVE
};
enum {
	STEPS_IN_ROUND = RECEIVE
};

struct end {
	struct rdma_cm_id *id;
	struct connection *connection;
	enum side side;
	struct ibv_mr *mr;
	uint8_t (*buffers)[STEPS_IN_ROUND][MAX_BYTES]; /* a requester's */
	uint32_t rkey;
	uint32_t completions;
	uint32_t last_round; /* 0 until the soak drains */
	bool broken, drained;
};

static int self;
static unsigned int life;
static struct rdma_event_channel *channel;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct end ends[MAX_ENDS], *outgoing[WORKERS];

static uint32_t number_of(const struct end *end)
{
	return end->connection - shared->connections;
}

static _Noreturn __attribute__((format(printf, 2, 3))) void fail(const struct end *end,
								 const char *format, ...)
{
	const struct connection *connection = end->connection;
	va_list arguments;

	printf("FAIL: the %s of connection %u, from worker %d to %d: ",
	       end->side == REQUESTER ? "requester" : "responder", number_of(end),
	       connection->worker[REQUESTER], connection->worker[RESPONDER]);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	puts("");
	_exit(1);
}

static uint32_t next_random(uint64_t *state)
{
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	return *state >> 32;
}

/* Returns the length. Most messages are one packet, and a quarter are up to 16. */
static uint32_t make_message(const struct end *end, uint32_t round, enum step step, uint8_t *bytes)
{
	uint64_t state = ((uint64_t)number_of(end) << 34 | (uint64_t)round << 2 | step) ^
			 shared->seed * 0x9e3779b97f4a7c15ULL;
	uint32_t most = next_random(&state) % 4 ? 1024 : MAX_BYTES;
	uint32_t length = 8 + next_random(&state) % (most - 7);

	for (uint32_t i = 0; i < length; i++)
		bytes[i] = next_random(&state) >> 24;
	return length;
}

static uint32_t expect_message(const struct end *end, uint32_t round, enum step step,
			       const uint8_t *bytes, const char *what)
{
	uint8_t wanted[MAX_BYTES];
	uint32_t length = make_message(end, round, step, wanted);

	if (memcmp(bytes, wanted, length) != 0)
		fail(end, "round %u: %s", round, what);
	return length;
}

static void post_receive(struct end *end, uint32_t round)
{
	struct ibv_sge sge = { (uintptr_t)targets[number_of(end)].received[round % DEPTH],
			       MAX_BYTES, end->mr->lkey };
	struct ibv_recv_wr *bad, request = { WR_ID(end, round, RECEIVE), NULL, &sge, 1 };

	MUST(!ibv_post_recv(end->id->qp, &request, &bad));
}

static void post_round(struct end *end)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_SEND };
	uint32_t round = end->connection->posted, lengths[STEPS_IN_ROUND];
	uint8_t *there = targets[number_of(end)].written[round % DEPTH];
	uint8_t(*here)[MAX_BYTES] = end->buffers[round % DEPTH];

	if (round >= DEPTH)
		expect_message(end, round - DEPTH, WRITE, there, "its write has been overwritten");
	lengths[WRITE] = lengths[READ] = make_message(end, round, WRITE, here[WRITE]);
	lengths[SEND] = make_message(end, round, SEND, here[SEND]);
	end->connection->posted++;
	for (enum step step = WRITE; step <= SEND; step++) {
		struct ibv_sge sge = { (uintptr_t)here[step], lengths[step], end->mr->lkey };
		struct ibv_send_wr *bad, request = { .wr_id = WR_ID(end, round, step),
						     .sg_list = &sge,
						     .num_sge = 1,
						     .opcode = opcodes[step],
						     .wr.rdma = { (uintptr_t)there, end->rkey } };

		MUST(!ibv_post_send(end->id->qp, &request, &bad));
	}
}

static void check_success(struct end *end, uint32_t round, enum step step, uint32_t length)
{
	struct connection *connection = end->connection;
	const struct target *target = &targets[number_of(end)];
	uint32_t slot = round % DEPTH;

	if (end->completions++ != (step == RECEIVE ? round : round * STEPS_IN_ROUND + step))
		fail(end, "round %u: step %d completed out of order", round, step);
	if (step == WRITE) {
		expect_message(end, round, WRITE, target->written[slot], "the write is not there");
	} else if (step == READ) {
		expect_message(end, round, WRITE, end->buffers[slot][READ], "the read is wrong");
	} else if (step == SEND) {
		expect_message(end, round, SEND, target->received[slot], "the send is not there");
		connection->completed++;
		shared->workers[self].rounds++;
	} else {
		if (expect_message(end, round, SEND, target->received[slot],
				   "another message was received") != length)
			fail(end, "round %u: %u bytes were received", round, length);
		connection->received++;
		post_receive(end, round + DEPTH);
	}
}

static void take_completions(void)
{
	struct ibv_wc wc;
	int count;

	while ((count = ibv_poll_cq(cq, 1, &wc)) > 0) {
		struct end *end = &ends[wc.wr_id >> 40];

		if (!wc.status)
			check_success(end, wc.wr_id >> 8, wc.wr_id & 0xff, wc.byte_len);
		else if (end->connection->open[end->side] && is_alive(end->connection, !end->side))
			fail(end, "%s: %s", ibv_wc_status_str(wc.status),
			     anyverbs_qp_last_error(end->id->qp));
		else
			end->broken = true;
	}
	MUST(!count);
}

static struct end *new_end(struct connection *connection, enum side side)
{
	struct end *end = ends;

	while (end->connection)
		MUST(++end < ends + MAX_ENDS);
	*end = (struct end){ .connection = connection, .side = side };
	return end;
}

static void create_qp(struct end *end, void *memory, size_t size)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC,
					 .cap = { STEPS_IN_ROUND * DEPTH, DEPTH, 1, 1, 0 },
					 .sq_sig_all = 1 };
	uint8_t timeout = ACK_TIMEOUT;

	if (!pd) {
		pd = MUST(ibv_alloc_pd(end->id->verbs));
		cq = MUST(ibv_create_cq(end->id->verbs, 4096, NULL, NULL, 0));
	}
	attr.send_cq = attr.recv_cq = cq;
	end->mr = MUST(ibv_reg_mr(pd, memory, size,
				  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					  IBV_ACCESS_REMOTE_READ));
	MUST(!rdma_set_option(end->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	MUST(!rdma_create_qp(end->id, pd, &attr));
}

static void close_end(struct end *end)
{
	if (end->id->qp) {
		/* What completed before the peer died must be right too. */
		take_completions();
		rdma_destroy_qp(end->id);
		MUST(!ibv_dereg_mr(end->mr));
	}
	MUST(!rdma_destroy_id(end->id));
	if (!is_alive(end->connection, !end->side))
		madvise(&targets[number_of(end)], sizeof(struct target), MADV_REMOVE);
	if (end->side == REQUESTER)
		outgoing[end->connection->worker[RESPONDER]] = NULL;
	free(end->buffers);
	*end = (struct end){ 0 };
}

/* A connection may fail to be made, but not break, while a link is down. */
static void give_up(struct end *end, const char *reason)
{
	const struct connection *connection = end->connection;
	bool excused = !is_alive(connection, !end->side);

	for (enum side side = 0; side < SIDES; side++)
		excused |= !connection->open[end->side] &&
			   (connection->flaps[side] & 1 ||
			    connection->flaps[side] !=
				    shared->flaps[host_of(connection->worker[side])]);
	if (!excused)
		fail(end, "%s: %s", reason, anyverbs_last_error());
	close_end(end);
}

/* Half of the connections use IPv6. */
static void start_connecting(int peer, unsigned int peer_life)
{
	uint32_t number = shared->count++;
	struct connection *connection = &shared->connections[number];
	struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_port = htons(FIRST_PORT + peer) };
	struct sockaddr_in v4 = { .sin_family = AF_INET,
				  .sin_port = v6.sin6_port,
				  .sin_addr = { htonl(0x0a000001 | host_of(peer) << 8) } };
	struct end *end;

	MUST(number < shared->capacity);
	*connection = (struct connection){
		.worker = { self, peer },
		.life = { life, peer_life },
		.flaps = { shared->flaps[host_of(self)], shared->flaps[host_of(peer)] },
	};
	connection->started = true;
	end = outgoing[peer] = new_end(connection, REQUESTER);
	inet_pton(AF_INET6, "2001:db8::1", &v6.sin6_addr);
	v6.sin6_addr.s6_addr[5] = host_of(peer);
	MUST(!rdma_create_id(channel, &end->id, end, RDMA_PS_TCP));
	if (rdma_resolve_addr(end->id, NULL, (self + peer) & 1 ? (void *)&v6 : (void *)&v4, 2000))
		give_up(end, "rdma_resolve_addr");
}

static struct rdma_conn_param parameters(const uint32_t *word)
{
	return (struct rdma_conn_param){ .private_data = word,
					 .private_data_len = sizeof(*word),
					 .responder_resources = DEPTH,
					 .initiator_depth = DEPTH,
					 .retry_count = 7,
					 .rnr_retry_count = 7 };
}

static void send_request(struct end *end)
{
	uint32_t number = number_of(end);
	struct rdma_conn_param param = parameters(&number);

	end->buffers = MUST(calloc(DEPTH, sizeof(*end->buffers)));
	create_qp(end, end->buffers, DEPTH * sizeof(*end->buffers));
	if (rdma_connect(end->id, &param))
		give_up(end, "rdma_connect");
}

static void take_request(struct rdma_cm_id *id, uint32_t number)
{
	struct connection *connection = &shared->connections[number];
	struct rdma_conn_param param;
	struct end *end;

	MUST(number < shared->count && connection->worker[RESPONDER] == self);
	/* It is for an earlier process at this port, or has outlived its sender. */
	if (connection->life[RESPONDER] != life || !is_alive(connection, REQUESTER)) {
		MUST(!rdma_destroy_id(id));
		return;
	}
	id->context = end = new_end(connection, RESPONDER);
	end->id = id;
	if (atomic_exchange(&connection->requested, true)) {
		give_up(end, "the request came twice");
		return;
	}
	create_qp(end, &targets[number], sizeof(struct target));
	for (uint32_t round = 0; round < DEPTH; round++)
		post_receive(end, round);
	param = parameters(&end->mr->rkey);
	if (rdma_accept(id, &param))
		give_up(end, "rdma_accept");
}

static void take_event(const struct rdma_cm_event *event, uint32_t word)
{
	struct end *end = event->id->context;

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		take_request(event->id, word);
	} else if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED) {
		if (rdma_resolve_route(end->id, 2000))
			give_up(end, "rdma_resolve_route");
	} else if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
		send_request(end);
	} else if (event->event == RDMA_CM_EVENT_ESTABLISHED) {
		end->rkey = word;
		end->connection->open[end->side] = true;
	} else if (event->event == RDMA_CM_EVENT_DISCONNECTED &&
		   !is_alive(end->connection, !end->side)) {
		end->connection->open[end->side] = false;
		shared->disconnections++;
		close_end(end);
	} else {
		/* An open connection stays marked, and the supervisor misses its DISCONNECTED. */
		give_up(MUST(end), rdma_event_str(event->event));
	}
}

static void take_events(void)
{
	struct rdma_cm_event *event, copy;

	while (!rdma_get_cm_event(channel, &event)) {
		uint32_t word = 0;

		copy = *event;
		if (event->param.conn.private_data_len >= sizeof(word))
			memcpy(&word, event->param.conn.private_data, sizeof(word));
		MUST(!rdma_ack_cm_event(event));
		take_event(&copy, word);
	}
	MUST(errno == EAGAIN);
}

static void drive(struct end *end, uint64_t *random)
{
	struct connection *connection = end->connection;

	if (shared->draining && !end->last_round)
		end->last_round = connection->posted + 1;
	if (end->last_round && connection->posted == end->last_round) {
		if (!end->drained && connection->received == end->last_round &&
		    connection->completed == end->last_round && is_alive(connection, RESPONDER)) {
			end->drained = true;
			shared->workers[self].drained++;
		}
	} else if (next_random(random) % 8 == 0) {
		/* A burst, so that several rounds are in flight when something happens. */
		do {
			if (connection->posted - connection->completed == DEPTH)
				break;
			post_round(end);
		} while (!end->last_round && next_random(random) % 2);
	}
}

static void tick(uint64_t *random)
{
	for (int peer = 0; peer < WORKERS; peer++) {
		unsigned int peer_life = shared->workers[peer].life;

		if (host_of(peer) == host_of(self) || shared->workers[peer].listening != peer_life)
			continue;
		if (!outgoing[peer])
			start_connecting(peer, peer_life);
	}
	for (struct end *end = ends; end < ends + MAX_ENDS; end++) {
		if (!end->connection)
			continue;
		if (!end->connection->open[end->side] && !is_alive(end->connection, !end->side))
			close_end(end);
		else if (end->side == REQUESTER && end->connection->open[REQUESTER] && !end->broken)
			drive(end, random);
	}
}

void work(int worker)
{
	struct sockaddr_in6 any = { .sin6_family = AF_INET6,
				    .sin6_port = htons(FIRST_PORT + worker) };
	uint64_t random = (uint64_t)shared->seed * WORKERS + worker;
	struct rdma_cm_id *listener;
	double next_tick = 0;

	self = worker;
	life = shared->workers[self].life;
	channel = MUST(rdma_create_event_channel());
	MUST(!fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	MUST(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	MUST(!rdma_bind_addr(listener, (struct sockaddr *)&any) &&
	     !rdma_listen(listener, MAX_ENDS));
	shared->workers[self].listening = life;
	for (;;) {
		poll(&(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1, TICK_MS);
		take_events();
		if (cq)
			take_completions();
		if (seconds_now() >= next_tick) {
			next_tick = seconds_now() + TICK_MS * 1e-3;
			tick(&random);
		}
	}
}
