/* SPDX-License-Identifier: BSD-2-Clause */
/* See subjects.h. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "bench/objects/subjects.h"
#include "tests/cm/common.h"
#include "tests/harness/setup.h"

#define REGION 4096
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | SETUP_REMOTE_ACCESS)
#define FLUSHES 4

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_comp_channel *channel;
static struct ibv_cq *cq;
static struct ibv_srq *srq;
static struct ibv_mr *mr;
static struct ibv_qp *idle_qp;
static struct ibv_ah_attr path;
static struct rdma_event_channel *cm_channel;
static char **regions;

static void map_slices(char *memory, size_t count)
{
	for (size_t i = 0; i < count; i++)
		regions[i] = memset(memory + i * REGION, 1, REGION);
}

static char *map_shared(int fd, size_t size)
{
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

static char *map_new_memfd(size_t size)
{
	int fd = memfd_create("regions", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	MUST(fd >= 0 && !ftruncate(fd, (off_t)size) && !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
	return map_shared(fd, size);
}

static void map_heap(size_t count)
{
	map_slices(MUST(malloc(count * REGION)), count);
}

static void map_shared_memory(size_t count)
{
	map_slices(map_shared(-1, count * REGION), count);
}

static void map_memfd(size_t count)
{
	map_slices(map_new_memfd(count * REGION), count);
}

static void map_memfd_each(size_t count)
{
	for (size_t i = 0; i < count; i++)
		regions[i] = memset(map_new_memfd(REGION), 1, REGION);
}

#define CREATE(name, call)              \
	static void *name(size_t index) \
	{                               \
		return MUST(call);      \
	}
#define DESTROY(name, verb)            \
	static void name(void *object) \
	{                              \
		MUST(!verb(object));   \
	}

static struct ibv_qp *new_qp(enum ibv_qp_type type, struct ibv_srq *shared)
{
	struct ibv_qp_init_attr attr = { .send_cq = cq,
					 .recv_cq = cq,
					 .srq = shared,
					 .cap = { 4, FLUSHES, 1, 1, 0 },
					 .qp_type = type };

	return ibv_create_qp(pd, &attr);
}

static struct ibv_qp *new_connected_qp(void)
{
	struct ibv_qp *qp = MUST(new_qp(IBV_QPT_RC, NULL));

	setup_connect(qp, setup_attr(path, qp->qp_num));
	return qp;
}

static struct rdma_cm_id *new_resolved_id(void)
{
	struct rdma_cm_id *id = new_id(cm_channel, RDMA_PS_TCP);

	MUST(!rdma_resolve_addr(id, NULL, at("127.0.0.1", 7471), 1000));
	await(cm_channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(!rdma_resolve_route(id, 1000));
	return await(cm_channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

static struct ibv_xrcd_init_attr xrcd_attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
					       -1, O_CREAT };

CREATE(create_context, ibv_open_device(context->device))
CREATE(create_pd, ibv_alloc_pd(context))
CREATE(create_mr, ibv_reg_mr(pd, regions[index], REGION, ACCESS))
CREATE(create_mw_1, ibv_alloc_mw(pd, IBV_MW_TYPE_1))
CREATE(create_mw_2, ibv_alloc_mw(pd, IBV_MW_TYPE_2))
CREATE(create_channel, ibv_create_comp_channel(context))
CREATE(create_cq, ibv_create_cq(context, 16, NULL, channel, 0))
CREATE(create_rc_qp, new_qp(IBV_QPT_RC, NULL))
CREATE(create_ud_qp, new_qp(IBV_QPT_UD, NULL))
CREATE(create_srq_qp, new_qp(IBV_QPT_RC, srq))
CREATE(create_connected_qp, new_connected_qp())
CREATE(create_srq, ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 16, 1 } }))
CREATE(create_ah, ibv_create_ah(pd, &path))
CREATE(create_xrcd, ibv_open_xrcd(context, &xrcd_attr))
CREATE(create_dm, ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 64 }))
CREATE(create_id, new_resolved_id())

DESTROY(destroy_context, ibv_close_device)
DESTROY(destroy_pd, ibv_dealloc_pd)
DESTROY(destroy_mr, ibv_dereg_mr)
DESTROY(destroy_mw, ibv_dealloc_mw)
DESTROY(destroy_channel, ibv_destroy_comp_channel)
DESTROY(destroy_cq, ibv_destroy_cq)
DESTROY(destroy_qp, ibv_destroy_qp)
DESTROY(destroy_srq, ibv_destroy_srq)
DESTROY(destroy_ah, ibv_destroy_ah)
DESTROY(destroy_xrcd, ibv_close_xrcd)
DESTROY(destroy_dm, ibv_free_dm)
DESTROY(destroy_id, rdma_destroy_id)

static void move_to_error(struct ibv_qp *qp)
{
	MUST(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
}

static void flush_receives(void *qp)
{
	struct ibv_recv_wr wr = { 0 }, *bad;

	for (int i = 0; i < FLUSHES; i++)
		MUST(!ibv_post_recv(qp, &wr, &bad));
	move_to_error(qp);
}

/* With an SRQ, that raises IBV_EVENT_QP_LAST_WQE_REACHED. */
static void raise_async_event(void *qp)
{
	setup_connect(qp, setup_attr(path, idle_qp->qp_num));
	move_to_error(qp);
	MUST(is_readable(context->async_fd, 1000));
}

static void raise_completion_event(void *own_cq)
{
	struct ibv_qp *qp = setup_qp(pd, IBV_QPT_RC, own_cq, own_cq,
				     (struct ibv_qp_cap){ 1, FLUSHES, 1, 1, 0 });

	setup_connect(qp, setup_attr(path, qp->qp_num));
	MUST(!ibv_req_notify_cq(own_cq, 0));
	flush_receives(qp);
	MUST(is_readable(channel->fd, 1000));
	destroy_qp(qp);
}

static void bind_window(struct ibv_qp *qp, struct ibv_mw *mw)
{
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_BIND_MW,
		.send_flags = IBV_SEND_SIGNALED,
		.bind_mw = { mw,
			     ibv_inc_rkey(mw->rkey),
			     { mr, (uintptr_t)mr->addr, 8, IBV_ACCESS_REMOTE_READ } },
	}, *bad;
	struct ibv_wc wc;
	int count;

	MUST(!ibv_post_send(qp, &wr, &bad));
	do
		count = ibv_poll_cq(cq, 1, &wc);
	while (!count);
	MUST(count == 1 && wc.status == IBV_WC_SUCCESS);
}

static void bind_new_window(void *qp)
{
	bind_window(qp, create_mw_2(0));
}

static void bind_to_one_qp(void *mw)
{
	bind_window(idle_qp, mw);
}

const struct subject subjects[] = {
	{ "context", 10, create_context, destroy_context, NULL, NULL },
	{ "PD", 1000, create_pd, destroy_pd, NULL, NULL },
	{ "MR of heap", 1000, create_mr, destroy_mr, map_heap, NULL },
	{ "MR of shared memory", 1000, create_mr, destroy_mr, map_shared_memory, NULL },
	{ "MR of one memfd", 1000, create_mr, destroy_mr, map_memfd, NULL },
	{ "MR of its own memfd", 100, create_mr, destroy_mr, map_memfd_each, NULL },
	{ "MW of type 1", 1000, create_mw_1, destroy_mw, NULL, NULL },
	{ "MW of type 2", 1000, create_mw_2, destroy_mw, NULL, NULL },
	{ "MW of type 2, bound", 1000, create_mw_2, destroy_mw, NULL, bind_to_one_qp },
	{ "channel", 100, create_channel, destroy_channel, NULL, NULL },
	{ "CQ", 1000, create_cq, destroy_cq, NULL, NULL },
	{ "CQ, event unread", 1000, create_cq, destroy_cq, NULL, raise_completion_event },
	{ "QP, RC", 1000, create_rc_qp, destroy_qp, NULL, NULL },
	{ "QP, UD", 1000, create_ud_qp, destroy_qp, NULL, NULL },
	{ "QP, connected", 1000, create_connected_qp, destroy_qp, NULL, NULL },
	{ "QP, flushes unpolled", 1000, create_connected_qp, destroy_qp, NULL, flush_receives },
	{ "QP, event unread", 1000, create_srq_qp, destroy_qp, NULL, raise_async_event },
	{ "QP, type 2 window", 1000, create_connected_qp, destroy_qp, NULL, bind_new_window },
	{ "SRQ", 1000, create_srq, destroy_srq, NULL, NULL },
	{ "AH", 1000, create_ah, destroy_ah, NULL, NULL },
	{ "XRCD", 100, create_xrcd, destroy_xrcd, NULL, NULL },
	{ "DM", 100, create_dm, destroy_dm, NULL, NULL },
	{ "CM id, resolved", 800, create_id, destroy_id, NULL, NULL },
	{ NULL },
};

void subjects_open(size_t count)
{
	static char bytes[8];

	context = MUST(setup_open("soft0"));
	pd = create_pd(0);
	channel = create_channel(0);
	cq = MUST(ibv_create_cq(context, (int)count * FLUSHES, NULL, NULL, 0));
	srq = create_srq(0);
	mr = MUST(ibv_reg_mr(pd, bytes, sizeof(bytes), ACCESS));
	path = setup_path(context, 0);
	idle_qp = new_connected_qp();
	cm_channel = MUST(rdma_create_event_channel());
	regions = MUST(calloc(count, sizeof(*regions)));
}
