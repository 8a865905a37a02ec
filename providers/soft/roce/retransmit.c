// SPDX-License-Identifier: BSD-2-Clause
/*
 * What silence means. If a later packet has reached the peer, ours was lost. If none has, the peer
 * is more likely waiting for a processor, and one packet asks. Both come after a few round trips.
 * Only silence that lasts the QP's timeout counts against retry_cnt.
 */
#include "providers/soft/faults/faults.h"
#include "providers/soft/roce/silence.h"

/* 67 ms. The peer is a process, and may have to wait for a processor. */
#define MIN_TIMEOUT 14
/* How many timeouts an attempt may last while the peer says that its socket is filling. */
#define TIMEOUTS_IN_CONGESTION 8
/* How many of its attempts a QP makes by itself, if others have found the peer silent. */
#define OWN_ATTEMPTS 3

static uint64_t attempt_ends(const struct roce_qp *state)
{
	uint64_t timeout = retry_timeout(&state->qp->requester.retry, MIN_TIMEOUT);
	const struct roce_requester *out = &state->requester;

	if (timeout == NEVER)
		return NEVER;
	if (unlikely(out->flow.peer->congested_at > out->attempt_at))
		timeout *= TIMEOUTS_IN_CONGESTION;
	return out->attempt_at + timeout;
}

/* The timer is moved only to make it earlier. When it expires early, it is set again. */
static void set_timer(struct roce_qp *state, uint64_t now)
{
	struct roce_requester *out = &state->requester;
	uint64_t deadline =
		min(roce_outstanding(state) ? out->probe_at : NEVER, attempt_ends(state));

	if (deadline != NEVER && (!timer_pending(&out->timer) || deadline < out->timer.deadline))
		timer_start(state->qp->lane, &out->timer, deadline - min(now, deadline));
}

static void plan_probe(struct roce_qp *state, uint64_t now)
{
	struct roce_requester *out = &state->requester;

	out->probe_at = now + peer_probe_delay(out->flow.peer, out->backoff);
	set_timer(state, now);
}

void roce_start_waiting(struct roce_qp *state, uint64_t now)
{
	state->requester.attempt_at = state->requester.waiting_since = now;
	state->requester.backoff = 0;
	plan_probe(state, now);
}

static void rewind_cursor(struct roce_qp *state)
{
	struct roce_requester *out = &state->requester;

	out->cursor = out->oldest;
	out->cursor_index = state->qp->sq.done;
	out->timed_at = 0;
	roce_update_flow(state);
}

void roce_go_back(struct roce_qp *state)
{
	struct roce_requester *out = &state->requester;

	if (!out->recovering)
		peer_take_congestion(out->flow.peer, true);
	out->recovering = true;
	out->probed = out->only_probes = false;
	state->qp->requester.retries++;
	rewind_cursor(state);
}

/* A peer that is silent to the QPs ahead is so to this one. To ask at once would only flood it. */
static void check_wait_for_turn(struct roce_qp *state, uint64_t now)
{
	struct roce_requester *out = &state->requester;
	struct retry *retry = &state->qp->requester.retry;

	if (now >= attempt_ends(state)) {
		retry->tries = out->flow.peer->heard_at > out->attempt_at ? 0 : retry->tries + 1;
		out->attempt_at = now;
		if (retry->tries && retry->tries + OWN_ATTEMPTS > retry->retry_cnt) {
			retry->tries = min(retry->tries, retry->retry_cnt);
			out->flow.may_exceed = true;
			roce_resume(state);
		}
	}
	set_timer(state, now);
}

/* With @must_send, an attempt has ended, and the next needs a packet. */
static void act_on_silence(struct roce_qp *state, uint64_t now, bool must_send)
{
	struct roce_requester *out = &state->requester;
	struct roce_peer *peer = out->flow.peer;
	bool overtaken = peer->delivered_at > out->sent_at, probe = must_send;
	/* Else it has gone back already, and waits for its turn. */
	bool has_sent = out->cursor != out->oldest || out->only_probes;

	if (has_sent && !overtaken) {
		probe |= flow_may_probe(&out->flow, now);
	} else if (has_sent && !out->recovering) {
		roce_go_back(state);
	} else if (has_sent) {
		out->only_probes = probe = true;
		rewind_cursor(state);
	}
	out->backoff += out->backoff < UINT8_MAX;
	plan_probe(state, now);
	if (probe)
		roce_probe(state);
	roce_finish_responses(state);
}

/* For a process that may be in a debugger: not one that answers other QPs, or is known dead. */
static bool may_wait_longer(const struct roce_qp *state, uint64_t now)
{
	const struct roce_requester *out = &state->requester;
	struct route route = route_of(qp_hca(state->qp), &state->qp->path, 0);

	return (int64_t)((now - out->waiting_since) / MILLISECOND) < state->lane->roce->wait_ms &&
	       out->flow.peer->heard_at <= out->attempt_at && !out->wrong_psn &&
	       !faults_block_traffic(qp_hca(state->qp)) &&
	       !host_refused_since(&state->lane->tx.hosts, &route, out->waiting_since);
}

void roce_timer_expired(struct lane *lane, struct timer *timer)
{
	struct roce_qp *state = container_of(timer, struct roce_qp, requester.timer);
	struct roce_requester *out = &state->requester;
	uint64_t now = clock_now();

	/* It may be we who were kept waiting. */
	if (roce_outstanding(state) && now >= min(out->probe_at, attempt_ends(state)))
		rx_drain(state->lane);
	if (!roce_outstanding(state)) {
		if (flow_is_waiting(&out->flow))
			check_wait_for_turn(state, now);
	} else if (now >= attempt_ends(state)) {
		if (may_wait_longer(state, now) ||
		    retry_after_timeout(state->qp, silence_cause(state, now).text)) {
			silence_investigate(state);
			out->attempt_at = now;
			act_on_silence(state, now, true);
		}
	} else if (now >= out->probe_at) {
		act_on_silence(state, now, false);
	} else {
		set_timer(state, now);
	}
	tx_flush(state->lane);
}
