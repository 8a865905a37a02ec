// SPDX-License-Identifier: BSD-2-Clause
/*
 * One process uses soft0 and a device of the system's library at once.
 *
 *	beside DEVICE GID_INDEX [ADDRESS]
 *
 * With an address of the device, our librdmacm makes the connection.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <rdma/rdma_cma.h>

#include "loop.h"

static struct loop theirs, ours;
static const char *name;
static int gid_index;

static struct rdma_event_channel *events;
static struct rdma_cm_id *listener, *ids[2];

static struct rdma_cm_id *await_event(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	MUST(!rdma_get_cm_event(events, &event) && event->event == type);
	id = event->id;
	MUST(!rdma_ack_cm_event(event));
	return id;
}

static struct ibv_qp *create_on_id(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = theirs.cq, .recv_cq = theirs.cq, .cap = LOOP_CAP, .qp_type = IBV_QPT_RC
	};

	MUST(!rdma_create_qp(id, theirs.pd, &attr));
	return id->qp;
}

static void connect_by_address(const char *text)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	struct rdma_conn_param parameters = { .retry_count = 7, .rnr_retry_count = 7 };

	MUST(inet_pton(AF_INET, text, &address.sin_addr) == 1);
	events = MUST(rdma_create_event_channel());
	MUST(!rdma_create_id(events, &listener, NULL, RDMA_PS_TCP));
	MUST(!rdma_create_id(events, &ids[0], NULL, RDMA_PS_TCP));
	MUST(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 1));
	MUST(!rdma_resolve_addr(ids[0], NULL, rdma_get_local_addr(listener), 20000));
	await_event(RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(!rdma_resolve_route(ids[0], 20000));
	await_event(RDMA_CM_EVENT_ROUTE_RESOLVED);

	loop_prepare(&theirs, ids[0]->verbs);
	theirs.qp[0] = create_on_id(ids[0]);
	MUST(!rdma_connect(ids[0], &parameters));
	ids[1] = await_event(RDMA_CM_EVENT_CONNECT_REQUEST);
	theirs.qp[1] = create_on_id(ids[1]);
	MUST(!rdma_accept(ids[1], &parameters));
	await_event(RDMA_CM_EVENT_ESTABLISHED);
	await_event(RDMA_CM_EVENT_ESTABLISHED);
}

static void disconnect(void)
{
	for (int i = 0; i < 2; i++) {
		rdma_destroy_qp(ids[i]);
		theirs.qp[i] = NULL;
	}
	loop_destroy(&theirs);
	MUST(!rdma_destroy_id(ids[0]) && !rdma_destroy_id(ids[1]) && !rdma_destroy_id(listener));
	rdma_destroy_event_channel(events);
}

static void says_who_drives(void)
{
	struct ibv_device *device = theirs.context->device;
	struct ibv_context *again = MUST(setup_open(name));
	struct ibv_device_attr attr;

	MUST(!strcmp(ibv_get_device_name(device), name));
	MUST(!strcmp(anyverbs_device_driver(device), "system"));
	MUST(strstr(anyverbs_device_driver_reason(device), "/libibverbs.so.1"));
	MUST(!anyverbs_device_is_software(device) && !*anyverbs_device_note(device));
	MUST(!strcmp(anyverbs_device_driver(ours.context->device), "own"));
	MUST(!ibv_query_device(again, &attr) && attr.node_guid == ibv_get_device_guid(device));
	MUST(again->device == device && !ibv_close_device(again));
	printf("%s: %s\n", name, anyverbs_device_driver_reason(device));
}

static void both_move_data_and_raise_events(void)
{
	struct loop *loops[] = { &theirs, &ours };
	struct ibv_cq *cq;

	for (int i = 0; i < 2; i++) {
		MUST(!ibv_req_notify_cq(loops[i]->cq, 0));
		loop_post(loops[i], i);
	}
	for (int i = 0; i < 2; i++) {
		MUST(!ibv_get_cq_event(loops[i]->channel, &cq, NULL) && cq == loops[i]->cq);
		ibv_ack_cq_events(cq, 1);
		loop_finish(loops[i]);
	}
}

static bool is_in_anyverbs(const void *function)
{
	Dl_info info, library;

	MUST(dladdr(function, &info) && dladdr(anyverbs_version(), &library));
	return info.dli_fbase == library.dli_fbase;
}

static void fast_path_is_the_vendors(void)
{
	const struct ibv_context_ops *ops = &theirs.context->ops;

	MUST(!is_in_anyverbs(ops->post_send) && !is_in_anyverbs(ops->post_recv));
	MUST(!is_in_anyverbs(ops->post_srq_recv) && !is_in_anyverbs(ops->bind_mw));
	MUST(!is_in_anyverbs(ops->poll_cq) && !is_in_anyverbs(ops->req_notify_cq));
	MUST(is_in_anyverbs(ops->alloc_mw));
}

static void objects_do_not_mix(struct loop *one, struct loop *other)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = one->cq, .recv_cq = other->cq, .cap = LOOP_CAP, .qp_type = IBV_QPT_RC
	};
	struct ibv_buf *buf;
	void *bytes = MUST(ibv_alloc_buf(other->pd, 64, &buf));

	REFUSED(!ibv_create_qp(one->pd, &attr) && errno == EINVAL, "recv_cq belongs to another");
	REFUSED(!ibv_create_cq(one->context, 1, NULL, other->channel, 0), "channel belongs to");
	REFUSED(!ibv_reg_buf_mr(one->pd, buf, bytes, 64, 0), "buf belongs to another");
	ibv_free_buf(buf);
}

static void failures_have_reasons(void)
{
	char *unmapped = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_cq_init_attr_ex cq_attr = { .cqe = 1, .comp_vector = 9999 };
	struct ibv_srq_init_attr srq_attr = { .attr = { 1, 9999, 0 } };
	struct ibv_context *context = theirs.context;
	struct ibv_qp_init_attr qp_attr = {
		.send_cq = theirs.cq, .recv_cq = theirs.cq, .cap = LOOP_CAP, .qp_type = IBV_QPT_RC
	};
	struct ibv_async_event event;
	struct ibv_gid_entry entry;
	struct ibv_port_attr port;

	REFUSED(ibv_query_port(context, 9, &port) == EINVAL, "ibv_query_port: port_num is 9");
	REFUSED(ibv_query_gid_ex(context, 1, 99999, &entry, 0), "gid_index is 99999, outside");
	REFUSED(!ibv_reg_mr(theirs.pd, theirs.bytes, 8, IBV_ACCESS_REMOTE_WRITE),
		"ibv_reg_mr: access has IBV_ACCESS_REMOTE_WRITE, which needs");
	REFUSED(!ibv_create_cq(context, 1 << 30, NULL, NULL, 0), "cqe is 1073741824, but");
	REFUSED(!ibv_create_cq_ex(context, &cq_attr), "ibv_create_cq_ex: ");
	REFUSED(!ibv_create_srq(theirs.pd, &srq_attr), "attr.max_sge is 9999");
	REFUSED(!ibv_create_qp(theirs.pd, NULL), "qp_init_attr is NULL");
	REFUSED(ibv_modify_qp(theirs.qp[0], NULL, IBV_QP_STATE) == EINVAL, "attr is NULL");
	qp_attr.cap.max_send_wr = 1 << 30;
	REFUSED(!ibv_create_qp(theirs.pd, &qp_attr), "cap.max_send_wr is 1073741824");
	REFUSED(ibv_dealloc_pd(theirs.pd) == EBUSY && errno == EBUSY, "still used by a QP");
	MUST(!fcntl(context->async_fd, F_SETFL, O_NONBLOCK));
	REFUSED(ibv_get_async_event(context, &event) == -1 && errno == EAGAIN, "O_NONBLOCK");
	MUST(!*anyverbs_qp_last_error(theirs.qp[0]));
	/* siw takes any address, and iWARP has no such rules for QPs. */
	if (context->device->transport_type == IBV_TRANSPORT_IB) {
		struct ibv_qp *qp = setup_qp(theirs.pd, IBV_QPT_RC, theirs.cq, theirs.cq, LOOP_CAP);
		struct ibv_qp_attr attr = setup_attr(setup_path(context, gid_index), 1);
		int mask = setup_mask(IBV_QPT_RC, attr.qp_state = IBV_QPS_INIT);

		REFUSED(!ibv_reg_mr(theirs.pd, unmapped, 4096, IBV_ACCESS_LOCAL_WRITE),
			"read-only");
		REFUSED(ibv_modify_qp(qp, &attr, mask & ~IBV_QP_PORT), "lacks IBV_QP_PORT");
		attr.port_num = 9;
		REFUSED(ibv_modify_qp(qp, &attr, mask), "port_num is 9");
		MUST(!ibv_query_qp(qp, &attr, IBV_QP_STATE, NULL) &&
		     attr.qp_state == IBV_QPS_RESET);
		MUST(!ibv_destroy_qp(qp));
	}
	munmap(unmapped, 4096);
}

static void success_changes_nothing(void)
{
	char *before = MUST(strdup(anyverbs_last_error()));
	struct ibv_context *context = MUST(setup_open(name));
	struct ibv_pd *pd;

	errno = EDOM;
	pd = MUST(ibv_alloc_pd(context));
	MUST(!ibv_dealloc_pd(pd) && !ibv_close_device(context) && errno == EDOM);
	MUST(!strcmp(before, anyverbs_last_error()));
	free(before);
}

/* On whichever release the system has. */
static void newer_verbs_work(void)
{
	struct ibv_srq_init_attr_ex srq_attr = { .attr = { 4, 1, 0 },
						 .comp_mask = IBV_SRQ_INIT_ATTR_PD,
						 .pd = theirs.pd };
	struct ibv_mr_init_attr mr_attr = { .length = 64,
					    .comp_mask = IBV_REG_MR_MASK_ADDR,
					    .addr = theirs.bytes };
	struct ibv_dmah_init_attr dmah_attr = { 0 };
	struct ibv_buf *buf;
	struct ibv_mr *mr = MUST(ibv_reg_mr_ex(theirs.pd, &mr_attr));
	char *bytes = MUST(ibv_alloc_buf(theirs.pd, 8192, &buf));
	uint64_t speed = 0;

	MUST(mr->addr == theirs.bytes && mr->length == 64 && !ibv_dereg_mr(mr));
	memset(bytes, 1, 8192);
	mr = MUST(ibv_reg_buf_mr(theirs.pd, buf, bytes + 8, 64, IBV_ACCESS_LOCAL_WRITE));
	MUST(mr->addr == bytes + 8 && !ibv_dereg_mr(mr));
	REFUSED(!ibv_reg_buf_mr(theirs.pd, buf, bytes + 8190, 64, 0), "outside buf");
	ibv_free_buf(buf);
	MUST(!ibv_query_port_speed(theirs.context, 1, &speed) && speed);
	MUST(!ibv_destroy_srq(MUST(ibv_create_srq_ex(theirs.context, &srq_attr))));
	REFUSED(!ibv_alloc_dmah(theirs.context, &dmah_attr), "ibv_alloc_dmah: ");
}

/* The library lists devices to find the descriptor's, and must then get its own. */
static void import_does_not_loop(void)
{
	int fd = dup(theirs.context->cmd_fd);

	/* Only mlx5 can import, and only with ioctls, which the model lacks. */
	REFUSED(!ibv_import_device(fd), "cannot import it");
	close(fd);
}

static void *open_and_close(void *unused)
{
	struct ibv_port_attr port;

	for (int i = 0; i < 5; i++) {
		struct ibv_context *context = MUST(setup_open(name));

		MUST(!ibv_query_port(context, 1, &port));
		REFUSED(ibv_query_port(context, 7, &port), "port_num is 7");
		MUST(!ibv_close_device(context));
	}
	return NULL;
}

static void threads_and_children_open_it(void)
{
	pthread_t threads[3];
	pid_t child;
	int status;

	for (int i = 0; i < 3; i++)
		MUST(!pthread_create(&threads[i], NULL, open_and_close, NULL));
	for (int i = 0; i < 3; i++)
		MUST(!pthread_join(threads[i], NULL));
	child = fork();
	if (!child) {
		open_and_close(NULL);
		_exit(0);
	}
	MUST(waitpid(child, &status, 0) == child && !status);
}

int main(int argc, char **argv)
{
	MUST(argc == 3 || argc == 4);
	name = argv[1];
	gid_index = (int)strtol(argv[2], NULL, 10);
	if (argv[3]) {
		connect_by_address(argv[3]);
	} else {
		loop_prepare(&theirs, setup_open(name));
		loop_connect(&theirs, gid_index);
	}
	loop_prepare(&ours, setup_open("soft0"));
	loop_connect(&ours, 0);

	says_who_drives();
	both_move_data_and_raise_events();
	fast_path_is_the_vendors();
	objects_do_not_mix(&theirs, &ours);
	objects_do_not_mix(&ours, &theirs);
	failures_have_reasons();
	success_changes_nothing();
	newer_verbs_work();
	import_does_not_loop();
	threads_and_children_open_it();
	both_move_data_and_raise_events();

	loop_destroy(&ours);
	MUST(!ibv_close_device(ours.context));
	if (argv[3]) {
		disconnect();
	} else {
		loop_destroy(&theirs);
		MUST(!ibv_close_device(theirs.context));
	}
	return 0;
}
