// SPDX-License-Identifier: BSD-2-Clause
/* What happens to peers, and to the QPs that use them, when their context closes or dies. */
#include <poll.h>
#include <stdlib.h>

#include "providers/soft/shm/direct.h"
#include "providers/soft/shm/requester.h"
#include "providers/soft/shm/responder.h"
#include "util/descriptor.h"

/* Lets the program poll what did arrive before its receives are flushed. */
#define ORPHAN_GRACE (500 * MILLISECOND)

#define for_each_peer_of(peer, shm, number)                                                  \
	for (int index_ = 0; index_ < MAX_LANES; index_++)                                   \
		for ((peer) = (shm)->lanes[index_] ? (shm)->lanes[index_]->by_number[number] \
						   : NULL;                                   \
		     (peer); (peer) = (peer)->next)

struct loss {
	pid_t pid;
	bool orderly;
	const char *broken;
};

/* Hardware would leave QPs whose peer has died waiting for ever. */
void fail_orphaned_qps(struct lane *lane, struct timer *timer)
{
	struct shm *shm = container_of(timer, struct shm, fail_orphans);
	struct qp *qp;

	if (!timer_need_all(lane, timer))
		return;
	list_for_each(qp, &lane->hca->all_qps, member) {
		if (qp->link != &shm->link || shm_qp(qp)->peer_gone != RESPONSE_NO_PROCESS ||
		    qp->qpc.state == IBV_QPS_ERR)
			continue;
		qp_raise_event(qp, IBV_EVENT_QP_FATAL);
		qp->requester.flush_status = qp_is_reliable(qp) ? IBV_WC_RETRY_EXC_ERR : 0;
		qp_fail(qp);
	}
}

static void report_loss(struct shm *shm, struct qp *qp, const struct loss *loss)
{
	bool alive = qp->qpc.state != IBV_QPS_ERR;
	bool waiting = qp->sq.done != qp->sq.tail && qp_is_reliable(qp) && alive;

	/* An XRC QP's peer is only the context of the SRQ that it last sent to. */
	if (qp->type != IBV_QPT_XRC_SEND)
		shm_qp(qp)->peer_gone = loss->orderly ? RESPONSE_CLOSED : RESPONSE_NO_PROCESS;
	else if (!waiting)
		return;
	if (!loss->orderly && alive) {
		anyverbs_qp_error(&qp->base.ibv, IBV_WC_RETRY_EXC_ERR,
				  "%s is gone, so no attempt can succeed: its process, %d, %s",
				  qp_peer_text(qp).text, loss->pid, loss->broken ?: "died");
		if (!timer_pending(&shm->fail_orphans))
			timer_start(hca_first_lane(shm->link.hca), &shm->fail_orphans,
				    ORPHAN_GRACE);
	}
	if (waiting && !loss->orderly)
		requester_fail_oldest(qp, IBV_WC_RETRY_EXC_ERR);
	else if (waiting && !qp->requester.paused &&
		 (qp->sq.done != qp->sq.next || qp->requester.offset))
		requester_take_nak(qp, RESPONSE_CLOSED);
	else
		requester_run(qp);
}

/* Takes the QP off lost peers, and puts it on @affected if it had to do with that context. */
static void detach_qp(struct qp *qp, uint32_t number, struct list *affected)
{
	struct shm_qp *state = shm_qp(qp);
	bool sending = state->tx_peer && state->tx_peer->lost;

	if (!sending && !(state->peer_met && qp_num_context(qp->qpc.dest_qp_num) == number))
		return;
	state->peer_met = state->migrating = state->forgotten = false;
	shm_forget(qp);
	state->tx_peer = NULL;
	qp_update(qp);
	list_append(affected, &state->blocked);
}

bool peer_has_hung_up(const struct peer *peer)
{
	struct pollfd sockets[] = { { fd_checked(peer->in.socket.fd), POLLRDHUP, 0 },
				    { fd_checked(peer->out.socket.fd), POLLRDHUP, 0 } };

	return NOCANCEL(poll(sockets, ARRAY_SIZE(sockets), 0)) > 0;
}

static bool has_closed(const struct peer *peer)
{
	return (peer->in.ring && atomic_load(&peer->in.ring->requester_closed)) ||
	       (peer->out.ring && atomic_load(&peer->out.ring->responder_closed));
}

static struct peer *find_lost(const struct shm *shm, uint32_t number)
{
	struct peer *peer;

	for_each_peer_of(peer, shm, number) {
		if (peer->lost)
			return peer;
	}
	return NULL;
}

/* A context's sockets close one by one, and the first stands for them all. */
static void lose_context(struct shm *shm, uint32_t number, pid_t pid)
{
	struct loss loss = { .pid = pid };
	struct shm_qp *state;
	struct list affected;
	struct peer *peer;
	struct qp *qp;

	for_each_peer_of(peer, shm, number) {
		loss.orderly |= peer->pid == pid && has_closed(peer);
		loss.broken = loss.broken ?: peer->broken;
	}
	loss.orderly &= !loss.broken;
	/* Nothing more may be done in its memory; what it did send and consume still counts. */
	for_each_peer_of(peer, shm, number) {
		/* After an orderly end, that process may have the number again. */
		peer->lost = peer->pid == pid &&
			     (!loss.orderly || has_closed(peer) || peer_has_hung_up(peer));
		if (peer->lost)
			direct_close(peer);
	}
	for_each_peer_of(peer, shm, number) {
		if (peer->lost && !loss.broken)
			peer_serve(peer);
	}

	list_init(&affected);
	list_for_each(qp, &shm->link.hca->all_qps, member)
		if (qp->link == &shm->link)
			detach_qp(qp, number, &affected);
	while ((peer = find_lost(shm, number)))
		peer_free(peer);
	free((void *)atomic_exchange(&shm->remote_lanes[number], NULL));
	while ((state = list_first(&affected, struct shm_qp, blocked))) {
		list_remove(&state->blocked);
		qp = container_of(state, struct qp, link_data);
		if (qp->type == IBV_QPT_UD)
			requester_run(qp);
		else
			report_loss(shm, qp, &loss);
	}
}

void peers_check(struct shm *shm, uint32_t number)
{
	struct peer *peer;

	for_each_peer_of(peer, shm, number) {
		if (peer_has_hung_up(peer)) {
			lose_context(shm, number, peer->pid);
			return;
		}
	}
}
