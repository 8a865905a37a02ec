// SPDX-License-Identifier: BSD-2-Clause
/* Answers the anyverbs tool on the service thread. Nothing here waits for the caller. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "providers/soft/control/control.h"
#include "providers/soft/control/faults.h"
#include "providers/soft/control/protocol.h"
#include "providers/soft/local/local.h"

#define MAX_ASKERS 16

struct control {
	struct extension extension;
	struct watch listener;
	struct watch askers[MAX_ASKERS];
	unsigned int next_asker;
	struct timer retry;
	struct traffic retired;
};

static void add_traffic(struct traffic *total, const struct qp_counters *counters)
{
	total->sent_messages += counters->sent_messages;
	total->sent_bytes += counters->sent_bytes;
	total->received_messages += counters->received_messages;
	total->received_bytes += counters->received_bytes;
	total->rnr_waits += counters->rnr_waits;
	total->retries += counters->retries;
}

void control_retire_qp(struct qp *qp)
{
	if (qp->node->control)
		add_traffic(&qp->node->control->retired, &qp->counters);
	qp->counters = (struct qp_counters){ 0 };
}

static struct occupancy occupancy_of(const struct cq *cq)
{
	return cq ? (struct occupancy){ cq->tail - cq->head, cq->depth } : (struct occupancy){ 0 };
}

static void describe_qp(struct qp *qp, struct qp_summary *summary)
{
	add_traffic(&summary->traffic, &qp->counters);
	summary->number = qp->number;
	summary->type = qp->type;
	summary->state = qp->state;
	summary->peer_number = qp->dest_qp_num;
	summary->peer_gid = qp->path.gid;
	summary->send_queue = (struct occupancy){ qp->sq.tail - qp->sq.freed, qp->sq.depth };
	if (qp->rq)
		summary->recv_queue =
			(struct occupancy){ qp->rq->tail - qp->rq->head, qp->rq->depth };
	summary->send_cq = occupancy_of(qp->send_cq);
	summary->recv_cq = occupancy_of(qp->recv_cq);
	snprintf(summary->last_error, sizeof(summary->last_error), "%s",
		 anyverbs_qp_last_error(&qp->base.ibv));
}

static void describe_node(struct node *node, struct node_summary *summary)
{
	const struct qp *qp;

	summary->traffic = node->control->retired;
	list_for_each(qp, &node->all_qps, member)
		add_traffic(&summary->traffic, &qp->counters);
	summary->port_state =
		node->port.down || faults_cut_port(node) ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
	summary->cqs = node->counts[QUOTA_CQ];
	summary->keys = node->counts[QUOTA_KEY];
	snprintf(summary->program, sizeof(summary->program), "%s", program_invocation_short_name);
	faults_describe(node, summary->faults, sizeof(summary->faults));
}

static void describe(struct node *node, uint32_t index, struct control_reply *reply)
{
	if (!index)
		describe_node(node, &reply->node);
	for (; index < MAX_QPS && reply->qp_count < QPS_PER_REPLY; index++)
		if (node->qps[index])
			describe_qp(node->qps[index], &reply->qps[reply->qp_count++]);
	reply->next_index = index < MAX_QPS ? index : 0;
}

/* Returns whether the reply went. */
static bool answer(struct node *node, int fd, struct control_question *question, size_t length)
{
	struct control_reply *reply = calloc(1, sizeof(*reply));
	struct anyverbs_text complaint;
	size_t size = sizeof(reply->header);
	bool sent;

	if (!reply)
		return false;
	reply->header = (struct control_header){ CONTROL_MAGIC, CONTROL_VERSION };
	if (question->header.version == CONTROL_VERSION && length == sizeof(*question)) {
		question->setting[sizeof(question->setting) - 1] = '\0';
		if (question->command == CONTROL_DESCRIBE)
			describe(node, question->first_index, reply);
		else if (question->command != CONTROL_FAULT)
			strcpy(reply->refusal, "its anyverbs does not know the command");
		else if (!faults_set(node, question->setting, &complaint))
			snprintf(reply->refusal, sizeof(reply->refusal), "%.255s", complaint.text);
		size = offsetof(struct control_reply, qps) + reply->qp_count * sizeof(*reply->qps);
	}
	sent = send(fd, reply, size, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
	free(reply);
	return sent;
}

static void asker_ready(struct node *node, struct watch *asker)
{
	struct pollfd hung_up = { .fd = asker->fd };
	struct control_question question;
	ssize_t length = recv(asker->fd, &question, sizeof(question), MSG_DONTWAIT);

	if (length < 0 && errno == EAGAIN)
		return;
	/* A tool that gave up on a stopped process has told its user that no fault was set. */
	if (length < (ssize_t)sizeof(question.header) || question.header.magic != CONTROL_MAGIC ||
	    poll(&hung_up, 1, 0) || !answer(node, asker->fd, &question, length))
		watch_close(node, asker);
}

static bool is_own_user(int fd)
{
	struct ucred caller;
	socklen_t size = sizeof(caller);

	/* Every user without a mapping here has the overflow id, and then no process id either. */
	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &size) &&
	       caller.uid == geteuid() && caller.pid;
}

/* Askers that stay must not keep others out. */
static struct watch *seat_asker(struct node *node)
{
	struct control *control = node->control;
	struct watch *oldest = &control->askers[control->next_asker++ % MAX_ASKERS];

	for (int i = 0; i < MAX_ASKERS; i++)
		if (control->askers[i].fd < 0)
			return &control->askers[i];
	watch_close(node, oldest);
	return oldest;
}

static void accept_asker(struct node *node, struct watch *listener)
{
	int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0 && is_own_user(fd)) {
		watch_start(node, seat_asker(node), fd, asker_ready);
	} else if (fd >= 0) {
		close(fd);
	} else if (errno != EAGAIN && errno != ECONNABORTED) {
		/* Out of descriptors, the listener would stay readable and the thread spin. */
		watch_close(node, listener);
		timer_start(node, &node->control->retry, SECOND);
	}
}

/* The device works without its control socket, so a failure only means a later attempt. */
static void start_listening(struct node *node, struct timer *retry)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct sockaddr_un address;
	socklen_t length = socket_address(&address, CONTROL_SOCKET, node->number);

	if (fd >= 0 && (bind(fd, (struct sockaddr *)&address, length) || listen(fd, SOMAXCONN))) {
		close(fd);
		fd = -1;
	}
	if (fd < 0 || watch_start(node, &node->control->listener, fd, accept_asker))
		timer_start(node, retry, SECOND);
}

static void control_close(struct node *node, struct extension *extension)
{
	struct control *control = node->control;

	for (int i = 0; i < MAX_ASKERS; i++)
		watch_close(node, &control->askers[i]);
	watch_close(node, &control->listener);
	timer_stop(&control->retry);
	node->control = NULL;
	free(control);
}

int control_open(struct node *node)
{
	struct control *control = calloc(1, sizeof(*control));

	if (!control)
		return anyverbs_fail(ENOMEM, "no memory for the control socket");
	node->control = control;
	control->listener.fd = -1;
	for (int i = 0; i < MAX_ASKERS; i++)
		control->askers[i].fd = -1;
	control->extension.close = control_close;
	list_append(&node->extensions, &control->extension.member);
	timer_init(&control->retry, start_listening);
	start_listening(node, &control->retry);
	return 0;
}
