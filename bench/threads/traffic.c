// SPDX-License-Identifier: BSD-2-Clause
/*
 * Each thread sends from both ends of its connections, and polls both. A message is 8 bytes, inline
 * and signalled, and holds its stream and sequence number.
 */
#include <pthread.h>
#include <sched.h>

#include "threads.h"

#define SEQUENCE_BITS 48
#define POLL_BATCH 32
#define PASSES_PER_CLOCK 16
#define WARM_UP_SECONDS 0.02
#define LEAST_MESSAGES 1000
#define PATIENCE_SECONDS 60
/* A message with its BTH and ICRC. */
#define LEAST_PACKET_BYTES (12 + 8 + 4)

struct worker {
	_Alignas(CACHE_LINE) struct trial *trial;
	int index;
	struct stream *streams;
	pthread_barrier_t *barrier;
	double seconds;
	uint64_t posted;
	double started, finished;
};

void traffic_post_receive(const struct trial *trial, struct endpoint *endpoint, size_t slot)
{
	struct ibv_sge sge = { (uintptr_t)&endpoint->slots[slot], sizeof(uint64_t),
			       endpoint->mr->lkey };
	struct ibv_recv_wr *bad, wr = {
		.wr_id = (endpoint - trial->endpoints) * ARRAY_SIZE(endpoint->slots) + slot,
		.sg_list = &sge,
		.num_sge = 1,
	};

	/* No stream has this number. */
	endpoint->slots[slot] = UINT64_MAX;
	MUST(!ibv_post_recv(endpoint->qp, &wr, &bad));
}

/* Pairs with outstanding(): the queue has room again before its sender hears so. */
static void count_one(_Atomic uint64_t *counter)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + 1,
			      memory_order_release);
}

/* Messages whose send or receive has not completed. */
static uint64_t outstanding(const struct stream *stream)
{
	uint64_t completed = 0, received = 0;

	for (const struct progress *seen = stream->seen_by; seen < stream->seen_by + MAX_THREADS;
	     seen++) {
		completed += atomic_load_explicit(&seen->completed, memory_order_acquire);
		received += atomic_load_explicit(&seen->received, memory_order_acquire);
	}
	MUST(completed <= stream->posted && received <= stream->posted);
	return stream->posted - min(completed, received);
}

static void fill_window(struct worker *worker, struct stream *stream)
{
	uint64_t message, number = stream - worker->trial->streams;
	struct ibv_sge sge = { (uintptr_t)&message, sizeof(message), 0 };
	struct ibv_send_wr *bad, wr = { .wr_id = number,
					.sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_SEND,
					.send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED };

	for (uint64_t room = stream->window - outstanding(stream); room; room--) {
		message = number << SEQUENCE_BITS | stream->posted++;
		MUST(!ibv_post_send(stream->from->qp, &wr, &bad));
		worker->posted++;
	}
}

static struct stream *stream_numbered(const struct trial *trial, uint64_t number)
{
	MUST(number < (uint64_t)trial->scenario->threads * trial->per_thread);
	return &trial->streams[number];
}

static void take_receive(const struct worker *worker, const struct ibv_wc *wc)
{
	const struct trial *trial = worker->trial;
	size_t slots = ARRAY_SIZE(trial->endpoints->slots), slot = wc->wr_id % slots;
	struct endpoint *endpoint = &trial->endpoints[wc->wr_id / slots];
	uint64_t sequence = endpoint->slots[slot] & ((UINT64_C(1) << SEQUENCE_BITS) - 1);
	struct stream *stream = stream_numbered(trial, endpoint->slots[slot] >> SEQUENCE_BITS);
	struct progress *seen = &stream->seen_by[worker->index];

	MUST(wc->byte_len == sizeof(uint64_t) && wc->qp_num == endpoint->qp->qp_num);
	MUST(stream->to == endpoint && sequence >= seen->next_sequence);
	seen->next_sequence = sequence + 1;
	seen->sequence_sum += sequence;
	traffic_post_receive(trial, endpoint, slot);
	count_one(&seen->received);
}

static void poll_once(const struct worker *worker, struct ibv_cq *cq)
{
	struct ibv_wc wcs[POLL_BATCH];
	int count = ibv_poll_cq(cq, POLL_BATCH, wcs);

	MUST(count >= 0);
	for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
		MUST(wc->status == IBV_WC_SUCCESS);
		if (wc->opcode == IBV_WC_RECV)
			take_receive(worker, wc);
		else
			count_one(&stream_numbered(worker->trial, wc->wr_id)
					   ->seen_by[worker->index]
					   .completed);
	}
}

/* While @warming_up, a call is made on its own host, since the library may open sockets in it. */
static void visit_each_qp(struct worker *worker, bool sending, bool warming_up)
{
	for (int i = 0; i < worker->trial->per_thread; i++) {
		struct stream *stream = &worker->streams[i];

		if (warming_up)
			hosts_enter(worker->trial, stream->from->side);
		if (sending && stream->window)
			fill_window(worker, stream);
		poll_once(worker, stream->from->send_cq);
		if (stream->from->recv_cq != stream->from->send_cq)
			poll_once(worker, stream->from->recv_cq);
	}
}

/* Sends for at least @seconds, and then waits for every completion. */
static void exchange(struct worker *worker, double seconds, bool warming_up)
{
	/* A pass over many QPs is long, and with most of them idle it sends little. */
	uint64_t least = worker->trial->scenario->extras_idle ? 10 : LEAST_MESSAGES;
	double now, until;

	pthread_barrier_wait(worker->barrier);
	worker->posted = 0;
	worker->started = seconds_now();
	until = worker->started + seconds;
	do {
		for (int i = 0; i < PASSES_PER_CLOCK; i += worker->trial->per_thread / 2)
			visit_each_qp(worker, true, warming_up);
		now = seconds_now();
		MUST(now < until + PATIENCE_SECONDS);
	} while (now < until || worker->posted < least);
	for (int i = 0; i < worker->trial->per_thread; i++) {
		while (outstanding(&worker->streams[i])) {
			visit_each_qp(worker, false, warming_up);
			MUST(seconds_now() < now + PATIENCE_SECONDS);
		}
	}
	worker->finished = seconds_now();
}

/* To the @index-th processor that the program may use, if there are so many. */
static void pin(int index)
{
	cpu_set_t set;

	MUST(!sched_getaffinity(0, sizeof(set), &set));
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (CPU_ISSET(cpu, &set) && !index--) {
			CPU_ZERO(&set);
			CPU_SET(cpu, &set);
			MUST(!sched_setaffinity(0, sizeof(set), &set));
			return;
		}
	}
}

static void *work(void *argument)
{
	struct worker *worker = argument;

	objects_create_in_thread(worker->trial, worker->index);
	exchange(worker, min(worker->seconds, WARM_UP_SECONDS), true);
	/* Only now, or a thread that the library starts would inherit it. */
	if (worker->seconds > 0)
		pin(worker->index);
	exchange(worker, worker->seconds, false);
	return NULL;
}

/* Each message came once. Adds those that each side sent to @sent. */
static void check_streams(const struct trial *trial, uint64_t sent[2])
{
	for (int i = 0; i < trial->scenario->threads * trial->per_thread; i++) {
		const struct stream *stream = &trial->streams[i];
		uint64_t sum = 0, count = stream->posted;

		for (int thread = 0; thread < MAX_THREADS; thread++)
			sum += stream->seen_by[thread].sequence_sum;
		MUST(!outstanding(stream) && !count == !stream->window);
		MUST(sum == (count % 2 ? (count - 1) / 2 * count : count / 2 * (count - 1)));
		sent[stream->from->side] += count;
	}
}

static void check_crossed(struct host_counters before, struct host_counters after,
			  const uint64_t sent[2])
{
	MUST(after.loopback_bytes == before.loopback_bytes);
	for (int side = 0; side < 2; side++)
		MUST(after.sent_bytes[side] - before.sent_bytes[side] >=
		     sent[side] * LEAST_PACKET_BYTES);
}

double traffic_run(struct trial *trial, double seconds)
{
	struct host_counters before = hosts_count(trial);
	int count = trial->scenario->threads;
	struct worker workers[MAX_THREADS];
	pthread_t threads[MAX_THREADS];
	double started = 0, finished = 0;
	uint64_t messages = 0, sent[2] = { 0 };
	pthread_barrier_t barrier;

	MUST(!pthread_barrier_init(&barrier, NULL, count));
	for (int i = 0; i < count; i++) {
		workers[i] = (struct worker){ .trial = trial,
					      .index = i,
					      .streams = &trial->streams[i * trial->per_thread],
					      .barrier = &barrier,
					      .seconds = seconds };
		MUST(!pthread_create(&threads[i], NULL, work, &workers[i]));
	}
	for (int i = 0; i < count; i++) {
		MUST(!pthread_join(threads[i], NULL));
		started = i ? min(started, workers[i].started) : workers[i].started;
		finished = max(finished, workers[i].finished);
		messages += workers[i].posted;
	}
	pthread_barrier_destroy(&barrier);
	check_streams(trial, sent);
	if (trial->placement == TWO_HOSTS)
		check_crossed(before, hosts_count(trial), sent);
	return (double)messages / (finished - started);
}
