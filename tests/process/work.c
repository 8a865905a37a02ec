// SPDX-License-Identifier: BSD-2-Clause
#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <rdma/rdma_cma.h>

#include "tests/process/work.h"

#define DEPTH 16
#define MAX_CONNECTIONS 256
#define GRH_BYTES 40

static const union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };

struct message {
	enum {
		CONNECT,
		SEND,
		AWAIT_FAILURE
	} command;
	int failures;
	struct qp_address address;
	union ibv_gid gid;
};

static void connect_to(struct connection *conn, const struct message *other)
{
	struct ibv_ah_attr path = setup_path(conn->end->context, 0);

	conn->peer = other->address;
	path.grh.dgid = other->gid;
	setup_connect(conn->qp, setup_attr(path, other->address.qp_num));
}

static struct message address_of(const struct connection *conn)
{
	const struct end *end = conn->end;

	return (struct message){ .address = { conn->qp->qp_num, end->mr->rkey,
					      (uintptr_t)end->memory },
				 .gid = end->gid };
}

static bool has_failed(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	MUST(!ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state == IBV_QPS_ERR;
}

static void serve_peer(int socket, void *unused)
{
	const char *far_host = getenv("FAR_HOST");
	struct ibv_qp *qps[MAX_CONNECTIONS];
	struct connection last = { 0 };
	struct message message;
	struct ibv_wc wc;
	struct end end;
	int count = 0;

	if (far_host)
		MUST(!setns(open(far_host, O_RDONLY | O_CLOEXEC), CLONE_NEWNET));
	end_open(&end, WORK_BYTES, false);
	while (recv(socket, &message, sizeof(message), MSG_WAITALL) == sizeof(message)) {
		while (ibv_poll_cq(end.cq, 1, &wc) > 0)
			;
		if (message.command == CONNECT) {
			MUST(count < MAX_CONNECTIONS);
			last = (struct connection){ .end = &end,
						    .qp = qp_make(&end, IBV_QPT_RC, DEPTH) };
			qps[count++] = last.qp;
			connect_to(&last, &message);
			for (int i = 0; i < DEPTH; i++)
				post_receive(&last, 0, WORK_BYTES);
			message = address_of(&last);
		} else if (message.command == SEND) {
			post_work(&last, IBV_WR_SEND, 0, 8);
		} else {
			AWAIT(has_failed(last.qp));
			for (int i = 0; i < count; i++)
				message.failures += has_failed(qps[i]);
		}
		socket_send(socket, &message, sizeof(message));
	}
}

struct child peer_start(void)
{
	return child_start(serve_peer, NULL);
}

static struct message ask_peer(int peer, struct message message)
{
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	socket_send(peer, &message, sizeof(message));
	socket_receive(peer, &message, sizeof(message));
	pthread_setcancelstate(state, NULL);
	return message;
}

struct connection peer_connect(struct end *end, int peer)
{
	struct connection conn = { .end = end, .qp = qp_make(end, IBV_QPT_RC, DEPTH) };
	struct message other = ask_peer(peer, address_of(&conn));

	connect_to(&conn, &other);
	return conn;
}

void peer_send(int peer)
{
	ask_peer(peer, (struct message){ .command = SEND });
}

int peer_await_failure(int peer)
{
	return ask_peer(peer, (struct message){ .command = AWAIT_FAILURE }).failures;
}

static void open_xrcd(struct work *work)
{
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = memfd_create("domain", MFD_CLOEXEC),
		.oflags = O_CREAT,
	};
	int state;

	work->xrcd = MUST(ibv_open_xrcd(work->end.context, &attr));
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	close(attr.fd);
	pthread_setcancelstate(state, NULL);
}

void work_open(struct work *work, int peer)
{
	struct end *end = &work->end;
	struct ibv_ah_attr path;

	work->peer = peer;
	end_open(end, WORK_BYTES, false);
	work->channel = MUST(ibv_create_comp_channel(end->context));
	work->event_cq = MUST(ibv_create_cq(end->context, 64, NULL, work->channel, 0));
	work->srq = MUST(
		ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){ .attr = { DEPTH, 1, 0 } }));
	work->dm = MUST(ibv_alloc_dm(end->context, &(struct ibv_alloc_dm_attr){ .length = 64 }));
	work->mw = MUST(ibv_alloc_mw(end->pd, IBV_MW_TYPE_1));
	open_xrcd(work);
	path = setup_path(end->context, 0);
	work->ah = MUST(ibv_create_ah(end->pd, &path));
	work->ud = setup_qp(end->pd, IBV_QPT_UD, end->cq, work->event_cq,
			    (struct ibv_qp_cap){ DEPTH, DEPTH, 1, 1, 0 });
	setup_connect(work->ud, setup_attr(path, 0));
	work->rc = peer_connect(end, peer);
	MUST(!ibv_attach_mcast(work->ud, &group, 0));
}

static void send_datagram_to_self(struct work *work)
{
	struct ibv_sge sge = { (uintptr_t)work->end.memory, 8, work->end.mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_SEND,
					.send_flags = IBV_SEND_SIGNALED,
					.wr.ud = { work->ah, work->ud->qp_num, 0 } };
	struct ibv_wc wc;
	int count;

	MUST(!ibv_req_notify_cq(work->event_cq, 0));
	post_receive(&(struct connection){ .end = &work->end, .qp = work->ud }, 64, GRH_BYTES + 8);
	MUST(!ibv_post_send(work->ud, &wr, &bad));
	MUST(next_completion(&work->end).status == IBV_WC_SUCCESS);
	while (!(count = ibv_poll_cq(work->event_cq, 1, &wc)))
		;
	MUST(count == 1 && wc.status == IBV_WC_SUCCESS);
}

/* Polls run the timers of a send that finds no receive. */
static void run_out_of_rnr_retries(struct end *end)
{
	struct connection conn = { .end = end, .qp = qp_make(end, IBV_QPT_RC, 1) };
	struct ibv_qp_attr attr = setup_attr(setup_path(end->context, 0), conn.qp->qp_num);

	attr.rnr_retry = 2;
	setup_connect(conn.qp, attr);
	post_work(&conn, IBV_WR_SEND, 0, 8);
	MUST(next_completion(end).status == IBV_WC_RNR_RETRY_EXC_ERR);
	MUST(!ibv_destroy_qp(conn.qp));
}

void work_run(struct work *work)
{
	struct end *end = &work->end;
	void *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	uint64_t word = 0;

	MUST(!ibv_dereg_mr(MUST(ibv_reg_mr(end->pd, shared, 4096, ALL_ACCESS))));
	munmap(shared, 4096);
	MUST(!ibv_memcpy_to_dm(work->dm, 0, &word, sizeof(word)));
	succeed(&work->rc, IBV_WR_SEND, 0, 8);
	succeed(&work->rc, IBV_WR_SEND, 0, WORK_BYTES);
	memset(end->memory, 0x5a, WORK_BYTES);
	succeed(&work->rc, IBV_WR_RDMA_WRITE, 0, WORK_BYTES);
	memset(end->memory, 0, WORK_BYTES);
	succeed(&work->rc, IBV_WR_RDMA_READ, 0, WORK_BYTES);
	MUST(is_all(end->memory, WORK_BYTES, 0x5a));
	succeed(&work->rc, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
	post_receive(&work->rc, 0, 8);
	peer_send(work->peer);
	MUST(next_completion(end).status == IBV_WC_SUCCESS);
	send_datagram_to_self(work);
	/* That is a failure, and rightly draws a warning. */
	if (!getenv("ANYVERBS_LOG"))
		run_out_of_rnr_retries(end);
}

void work_await_event(struct work *work)
{
	struct ibv_cq *cq;
	void *context;

	MUST(!ibv_get_cq_event(work->channel, &cq, &context) && cq == work->event_cq);
	ibv_ack_cq_events(cq, 1);
}

void work_close(struct work *work)
{
	MUST(!ibv_detach_mcast(work->ud, &group, 0));
	MUST(!ibv_destroy_qp(work->ud) && !ibv_destroy_qp(work->rc.qp));
	MUST(!ibv_destroy_ah(work->ah) && !ibv_close_xrcd(work->xrcd));
	MUST(!ibv_dealloc_mw(work->mw) && !ibv_free_dm(work->dm) && !ibv_destroy_srq(work->srq));
	MUST(!ibv_destroy_cq(work->event_cq) && !ibv_destroy_comp_channel(work->channel));
	MUST(!ibv_dereg_mr(work->end.mr) && !ibv_destroy_cq(work->end.cq));
	MUST(!ibv_dealloc_pd(work->end.pd));
	end_close(&work->end);
}

void work_once(int peer)
{
	struct work work;

	work_open(&work, peer);
	work_run(&work);
	work_await_event(&work);
	work_close(&work);
}

static struct rdma_cm_id *take_event(struct rdma_event_channel *channel,
				     enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	MUST(!rdma_get_cm_event(channel, &event) && event->event == type);
	id = event->id;
	MUST(!rdma_ack_cm_event(event));
	return id;
}

void work_with_cm(const char *address)
{
	struct rdma_event_channel *server = MUST(rdma_create_event_channel());
	struct rdma_event_channel *client = MUST(rdma_create_event_channel());
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	struct sockaddr_in at = { .sin_family = AF_INET };
	struct rdma_cm_id *listener, *active, *passive;

	MUST(inet_pton(AF_INET, address, &at.sin_addr) == 1);
	MUST(!rdma_create_id(server, &listener, NULL, RDMA_PS_TCP));
	MUST(!rdma_bind_addr(listener, (struct sockaddr *)&at) && !rdma_listen(listener, 1));
	MUST(!rdma_create_id(client, &active, NULL, RDMA_PS_TCP));
	MUST(!rdma_resolve_addr(active, NULL, rdma_get_local_addr(listener), 2000));
	take_event(client, RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(!rdma_resolve_route(active, 2000));
	take_event(client, RDMA_CM_EVENT_ROUTE_RESOLVED);
	MUST(!rdma_create_qp(active, NULL, &attr) && !rdma_connect(active, NULL));
	passive = take_event(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	attr.send_cq = attr.recv_cq = NULL;
	MUST(!rdma_create_qp(passive, NULL, &attr) && !rdma_accept(passive, NULL));
	take_event(client, RDMA_CM_EVENT_ESTABLISHED);
	take_event(server, RDMA_CM_EVENT_ESTABLISHED);
	MUST(!rdma_disconnect(active));
	take_event(server, RDMA_CM_EVENT_DISCONNECTED);
	rdma_destroy_qp(active);
	rdma_destroy_qp(passive);
	MUST(!rdma_destroy_id(active) && !rdma_destroy_id(passive) && !rdma_destroy_id(listener));
	rdma_destroy_event_channel(client);
	rdma_destroy_event_channel(server);
}

int library_threads(void (*visit)(const char *status, void *argument), void *argument)
{
	DIR *tasks = MUST(opendir("/proc/self/task"));
	char path[300], status[4096];
	struct dirent *entry;
	int count = 0, fd;
	ssize_t length;

	while ((entry = readdir(tasks))) {
		snprintf(path, sizeof(path), "%s/status", entry->d_name);
		fd = entry->d_name[0] == '.' ? -1 : openat(dirfd(tasks), path, O_RDONLY);
		if (fd < 0)
			continue;
		length = read(fd, status, sizeof(status) - 1);
		close(fd);
		status[max(length, 0)] = '\0';
		if (!strstr(status, "Name:\tanyverbs-"))
			continue;
		count++;
		if (visit)
			visit(status, argument);
	}
	closedir(tasks);
	return count;
}
