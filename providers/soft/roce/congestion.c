// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>

#include "providers/soft/roce/roce.h"

/* Eight of these fit a socket at Linux's default rmem_max. */
#define INITIAL_WINDOW (32 << 10)
#define MIN_WINDOW (8 << 10)
/* With fewer packets than this, most losses draw no NAK and cost a timeout. */
#define MIN_WINDOW_AFTER_LOSS (64 << 10)
#define MAX_WINDOW (1 << 20)
#define WORTH_A_BATCH (64 << 10)
#define GROWTH_PER_ROUND_TRIP 2048
/* After this long with nothing in flight, the window tells nothing about the path. */
#define IDLE_BEFORE_RESTART (100 * MILLISECOND)
#define MIN_PROBE_DELAY (500 * MICROSECOND)
#define INITIAL_ROUND_TRIP (5 * MILLISECOND)
#define MAX_BACKOFF 12

static struct roce_peer **find_link(struct roce_lane *lane, const union ibv_gid *dgid,
				    uint32_t context_number)
{
	uint64_t hash = (dgid->global.interface_id ^ context_number) * 0x9e3779b97f4a7c15;
	struct roce_peer **link = &lane->peers.buckets[(hash >> 56) % PEER_BUCKETS];

	while (*link &&
	       ((*link)->context_number != context_number || !gid_equal(&(*link)->dgid, dgid)))
		link = &(*link)->next;
	return link;
}

static void resume_expired(struct lane *lane, struct timer *timer)
{
	struct roce_peer *peer = container_of(timer, struct roce_peer, resume);

	peer_run_waiting(peer);
	tx_flush(peer->lane);
}

void peers_init(struct roce_peers *peers)
{
	list_init(&peers->waiting);
}

struct roce_peer *peer_find(struct roce_lane *lane, const union ibv_gid *dgid, uint32_t qp_num)
{
	struct roce_peer **link = find_link(lane, dgid, qp_num_context(qp_num)), *peer = *link;

	if (peer || !(peer = malloc(sizeof(*peer))))
		return peer;
	*peer = (struct roce_peer){ .lane = lane,
				    .dgid = *dgid,
				    .context_number = qp_num_context(qp_num),
				    .cwnd = INITIAL_WINDOW,
				    .ssthresh = MAX_WINDOW };
	list_init(&peer->waiting);
	list_init(&peer->turn);
	timer_init(&peer->resume, resume_expired);
	return *link = peer;
}

static void peer_free(struct roce_peer *peer)
{
	*find_link(peer->lane, &peer->dgid, peer->context_number) = peer->next;
	list_remove(&peer->turn);
	timer_stop(&peer->resume);
	free(peer);
}

void peers_free(struct roce_peers *peers)
{
	for (int i = 0; i < PEER_BUCKETS; i++) {
		for (struct roce_peer *peer = peers->buckets[i], *next; peer; peer = next) {
			next = peer->next;
			peer_free(peer);
		}
	}
}

void flow_join(struct flow *flow, struct roce_peer *peer)
{
	list_init(&flow->waiting);
	flow->peer = peer;
	peer->users++;
}

/* For room that has come free with no ACK to give turns, in the middle of some QP's work. */
static void resume_soon(struct roce_peer *peer)
{
	if (peer && !hca_is_inherited(peer->lane->lane->hca))
		timer_start(peer->lane->lane, &peer->resume, 0);
}

static struct roce_peer *next_in_turn(const struct roce_peers *peers)
{
	return list_first(&peers->waiting, struct roce_peer, turn);
}

void flow_leave(struct flow *flow)
{
	struct roce_peer *peer = flow->peer;
	struct roce_lane *lane = peer->lane;

	flow_stop(flow);
	if (--peer->users)
		return;
	peer_free(peer);
	resume_soon(next_in_turn(&lane->peers));
}

static uint32_t peer_window(const struct roce_peer *peer)
{
	const struct roce_peers *peers = &peer->lane->peers;
	uint32_t sharers = peers->active + !peer->in_flight;

	return min(peer->cwnd, likely(sharers == 1) ? peers->budget
						    : max(peers->budget / sharers, WORTH_A_BATCH));
}

uint32_t flow_window(const struct flow *flow)
{
	return peer_window(flow->peer);
}

/* How many of the @wanted packets the budget takes. After 0 the peer waits for its turn. */
static uint32_t room_in_budget(struct roce_peer *peer, uint32_t size, uint32_t wanted)
{
	struct roce_peers *peers = &peer->lane->peers;
	uint32_t room = (peers->budget - min(peers->in_flight, peers->budget)) / size;

	if ((list_empty(&peers->waiting) || next_in_turn(peers) == peer) &&
	    (!peers->in_flight || room >= min(wanted, WORTH_A_BATCH / size)))
		return max(min(room, wanted), 1);
	peer->blocked = true;
	if (list_empty(&peer->turn))
		list_append(&peers->waiting, &peer->turn);
	return 0;
}

static uint32_t room_in_turn(struct roce_peer *peer, uint32_t size, uint32_t wanted)
{
	uint32_t window, room, batch;

	if (!peer->in_flight && wanted > 1 && clock_now() - peer->heard_at > IDLE_BEFORE_RESTART)
		peer->cwnd = min(peer->cwnd, INITIAL_WINDOW);
	window = peer_window(peer);
	room = min((window - min(peer->in_flight, window)) / size, wanted);
	/* Among losses, what follows sooner also draws the NAK sooner. */
	batch = min(peer->lossy ? window / 4 : window, WORTH_A_BATCH);
	if (peer->in_flight && room < min(wanted, max(batch / size, 1)))
		return 0;
	return room_in_budget(peer, size, max(room, 1));
}

uint32_t flow_room(struct flow *flow, uint32_t size, uint32_t wanted)
{
	struct roce_peer *peer = flow->peer;
	bool has_turn = list_empty(&peer->waiting) || peer->waiting.next == &flow->waiting;
	uint32_t room = has_turn ? room_in_turn(peer, size, wanted) : 0;

	room = room ?: flow->may_exceed;
	flow->may_exceed = false;
	if (room)
		return room;
	flow->blocked = true;
	if (!flow_is_waiting(flow))
		list_append(&peer->waiting, &flow->waiting);
	return 0;
}

void flow_set_in_flight(struct flow *flow, uint32_t bytes)
{
	struct roce_peer *peer = flow->peer;
	uint32_t before = peer->in_flight;

	if (bytes < flow->in_flight)
		peer->before_next_cut -= min(peer->before_next_cut, flow->in_flight - bytes);
	peer->in_flight += bytes - flow->in_flight;
	if (likely(!peer->silent))
		peer->lane->peers.in_flight += bytes - flow->in_flight;
	flow->in_flight = bytes;
	peer->lane->peers.active += !!peer->in_flight - !!before;
}

void flow_stop(struct flow *flow)
{
	struct roce_peer *peer = flow->peer;

	list_remove(&flow->waiting);
	flow_set_in_flight(flow, 0);
	if (!list_empty(&peer->waiting) || next_in_turn(&peer->lane->peers))
		resume_soon(peer);
}

static void run_flows(struct roce_peer *peer)
{
	struct flow *flow;

	while ((flow = list_first(&peer->waiting, struct flow, waiting))) {
		uint32_t before = flow->in_flight;

		flow->blocked = false;
		flow->run(flow);
		/* One that found no room keeps its turn. */
		if (flow->blocked && flow->in_flight == before)
			return;
		list_remove(&flow->waiting);
		if (flow->blocked)
			list_append(&peer->waiting, &flow->waiting);
	}
}

void peer_run_waiting(struct roce_peer *peer)
{
	struct roce_peers *peers = &peer->lane->peers;

	/* A probe needs no turn. */
	if (list_empty(&peer->turn) || peer->backoff)
		run_flows(peer);
	while ((peer = next_in_turn(peers))) {
		uint32_t before = peer->in_flight;

		peer->blocked = false;
		run_flows(peer);
		if (peer->blocked && peer->in_flight == before)
			return;
		list_remove(&peer->turn);
		if (peer->blocked)
			list_append(&peers->waiting, &peer->turn);
	}
}

static void set_silent(struct roce_peer *peer, bool silent)
{
	if (silent != peer->silent)
		peer->lane->peers.in_flight += silent ? -peer->in_flight : peer->in_flight;
	peer->silent = silent;
}

void peer_take_acked(struct roce_peer *peer, uint32_t bytes, uint64_t now)
{
	set_silent(peer, false);
	peer->heard_at = now;
	peer->probe_at = 0;
	peer->backoff = 0;
	/* A window that has not been filled has not been put to the test. */
	if (peer->before_next_cut ||
	    (list_empty(&peer->waiting) && peer->in_flight < peer->cwnd / 2))
		return;
	if (peer->cwnd < peer->ssthresh)
		peer->cwnd = min(peer->cwnd + bytes, peer->ssthresh);
	else
		peer->cwnd += (uint64_t)bytes * GROWTH_PER_ROUND_TRIP / peer->cwnd + 1;
	peer->cwnd = min(peer->cwnd, MAX_WINDOW);
}

/* It falls fast: a peer that once had to wait for a processor is not far away. */
void peer_take_round_trip(struct roce_peer *peer, uint64_t sample)
{
	peer->round_trip = !peer->round_trip	       ? sample
			   : sample < peer->round_trip ? (peer->round_trip + sample) / 2
						       : (7 * peer->round_trip + sample) / 8;
}

void peer_take_congestion(struct roce_peer *peer, bool lost)
{
	uint32_t window = peer_window(peer);

	if (peer->before_next_cut)
		return;
	peer->cwnd = peer->ssthresh = lost ? max(window / 2, min(peer->cwnd, MIN_WINDOW_AFTER_LOSS))
					   : max(window - window / 4, MIN_WINDOW);
	peer->before_next_cut = peer->in_flight;
	peer->lossy = lost;
}

uint64_t peer_probe_delay(const struct roce_peer *peer, unsigned int backoff)
{
	uint64_t delay = MIN_PROBE_DELAY + 3 * (peer->round_trip ?: INITIAL_ROUND_TRIP);

	return min(min(delay, SECOND) << min(backoff, MAX_BACKOFF), SECOND);
}

bool flow_may_probe(struct flow *flow, uint64_t now)
{
	struct roce_peer *peer = flow->peer;
	struct flow *next = list_first(&peer->waiting, struct flow, waiting);

	if (now < peer->probe_at)
		return false;
	peer->probe_at = now + peer_probe_delay(peer, peer->backoff);
	peer->backoff += peer->backoff < MAX_BACKOFF;
	/* All that is in flight may be for QPs that are gone, so another gets to ask too. */
	if (next && next != flow)
		next->may_exceed = true;
	set_silent(peer, peer->backoff > 1);
	resume_soon(peer);
	return true;
}
