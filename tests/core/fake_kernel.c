/* SPDX-License-Identifier: BSD-2-Clause */
/* See fake_kernel.h. Every fake device is /dev/zero underneath, so a copied descriptor works. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "tests/core/fake_kernel.h"
#include "util/compiler.h"

#define WRAP(type, name, ...)            \
	type __real_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__)

#define NODE_PREFIX "/dev/infiniband/uverbs"

struct fake_kernel fake_kernel;

static bool countdown_ends(void)
{
	return fake_kernel.countdown > 0 && !--fake_kernel.countdown;
}

/* The library frees some memory that libc allocated, so ours is known by its address. */
static pthread_mutex_t heap_lock = PTHREAD_MUTEX_INITIALIZER;
static uintptr_t heap[1024];

static void replace_block(uintptr_t old, uintptr_t new)
{
	pthread_mutex_lock(&heap_lock);
	for (size_t i = 0; old != new &&i < ARRAY_SIZE(heap); i++) {
		/* Stored inverted, so that a leak checker does not take this for a reference. */
		if (heap[i] == (old ? ~old : 0)) {
			heap[i] = new ? ~new : 0;
			fake_kernel.allocations += !!new - !!old;
			break;
		}
	}
	pthread_mutex_unlock(&heap_lock);
}

static void *track(uintptr_t old, void *block)
{
	if (block)
		replace_block(old, (uintptr_t)block);
	else
		errno = ENOMEM;
	return block;
}

#define ALLOCATE(old, call) track(old, countdown_ends() ? NULL : __real_##call)

WRAP(void *, malloc, size_t size)
{
	return ALLOCATE(0, malloc(size));
}

WRAP(void *, calloc, size_t count, size_t size)
{
	return ALLOCATE(0, calloc(count, size));
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size)
{
	return ALLOCATE(0, aligned_alloc(alignment, size));
}

WRAP(void *, reallocarray, void *old, size_t count, size_t size)
{
	return ALLOCATE((uintptr_t)old, reallocarray(old, count, size));
}

WRAP(char *, strdup, const char *text)
{
	return ALLOCATE(0, strdup(text));
}

WRAP(void, free, void *block)
{
	replace_block((uintptr_t)block, 0);
	__real_free(block);
}

/* The library never creates a file, so there is no mode to pass on. */
WRAP(int, open, const char *path, int flags, ...)
{
	if (strncmp(path, NODE_PREFIX, strlen(NODE_PREFIX)) != 0)
		return __real_open(path, flags);
	errno = fake_kernel.node_errors[strtoul(path + strlen(NODE_PREFIX), NULL, 10) % FAKE_NODES];
	return errno ? -1 : __real_open("/dev/zero", flags);
}

static bool is_device(int fd)
{
	struct stat status;

	return !fstat(fd, &status) && S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 5);
}

static int new_events(int *writer)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		abort();
	if (*writer > 0)
		close(*writer);
	*writer = ends[1];
	return ends[0];
}

struct buffers {
	const void *in;
	size_t in_size;
	void *out;
	size_t out_size;
};

/* What a command does to the number of objects, and the sizes that the kernel insists on. */
struct rule {
	uint32_t number;
	int objects;
	size_t request_size;
	size_t reply_size;
};

#define SIZE(type) sizeof(struct ib_uverbs_##type)
#define RULE(name, objects, request, reply)                                          \
	{                                                                            \
		IB_USER_VERBS_CMD_##name, objects, SIZE(request), SIZE(reply##_resp) \
	}
#define RULE_NO_REPLY(name, objects, request)                       \
	{                                                           \
		IB_USER_VERBS_CMD_##name, objects, SIZE(request), 0 \
	}
#define RULE_EX(name, objects, type)                                                  \
	{                                                                             \
		FAKE_EXTENDED(name), objects, SIZE(ex_##type), SIZE(ex_##type##_resp) \
	}

static const struct rule rules[] = {
	RULE(GET_CONTEXT, 0, get_context, get_context),
	RULE(QUERY_DEVICE, 0, query_device, query_device),
	RULE(QUERY_PORT, 0, query_port, query_port),
	RULE(ALLOC_PD, 1, alloc_pd, alloc_pd),
	RULE(REG_MR, 1, reg_mr, reg_mr),
	RULE(REREG_MR, 0, rereg_mr, rereg_mr),
	RULE(ALLOC_MW, 1, alloc_mw, alloc_mw),
	RULE(CREATE_COMP_CHANNEL, 0, create_comp_channel, create_comp_channel),
	RULE(CREATE_CQ, 1, create_cq, create_cq),
	RULE(RESIZE_CQ, 0, resize_cq, resize_cq),
	RULE(DESTROY_CQ, -1, destroy_cq, destroy_cq),
	RULE(POLL_CQ, 0, poll_cq, poll_cq),
	RULE(CREATE_QP, 1, create_qp, create_qp),
	RULE(OPEN_QP, 1, open_qp, create_qp),
	RULE(QUERY_QP, 0, query_qp, query_qp),
	RULE(DESTROY_QP, -1, destroy_qp, destroy_qp),
	RULE(POST_SEND, 0, post_send, post_send),
	RULE(POST_RECV, 0, post_recv, post_recv),
	RULE(POST_SRQ_RECV, 0, post_srq_recv, post_srq_recv),
	RULE(CREATE_SRQ, 1, create_srq, create_srq),
	RULE(CREATE_XSRQ, 1, create_xsrq, create_srq),
	RULE(QUERY_SRQ, 0, query_srq, query_srq),
	RULE(DESTROY_SRQ, -1, destroy_srq, destroy_srq),
	RULE(CREATE_AH, 1, create_ah, create_ah),
	RULE(OPEN_XRCD, 1, open_xrcd, open_xrcd),
	RULE_NO_REPLY(DEALLOC_PD, -1, dealloc_pd),
	RULE_NO_REPLY(DEREG_MR, -1, dereg_mr),
	RULE_NO_REPLY(DEALLOC_MW, -1, dealloc_mw),
	RULE_NO_REPLY(REQ_NOTIFY_CQ, 0, req_notify_cq),
	RULE_NO_REPLY(MODIFY_QP, 0, modify_qp),
	RULE_NO_REPLY(MODIFY_SRQ, 0, modify_srq),
	RULE_NO_REPLY(DESTROY_AH, -1, destroy_ah),
	RULE_NO_REPLY(CLOSE_XRCD, -1, close_xrcd),
	RULE_NO_REPLY(ATTACH_MCAST, 1, attach_mcast),
	RULE_NO_REPLY(DETACH_MCAST, -1, detach_mcast),
	RULE_EX(QUERY_DEVICE, 0, query_device),
	RULE_EX(CREATE_CQ, 1, create_cq),
	RULE_EX(CREATE_QP, 1, create_qp),
	{ FAKE_EXTENDED(MODIFY_CQ), 0, SIZE(ex_modify_cq), 0 },
};

static const struct rule *find_rule(uint32_t number)
{
	if (fake_kernel.lacks_extended && number & IB_USER_VERBS_CMD_FLAG_EXTENDED)
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
		if (rules[i].number == number)
			return &rules[i];
	return NULL;
}

static void describe_device(struct buffers *core)
{
	struct ib_uverbs_ex_query_device_resp reply = {
		.base = { .fw_ver = 0x100020003, .max_mr_size = 1ULL << 40, .max_qp_wr = FAKE_MAX_WR, .max_sge = FAKE_MAX_SGE, .max_cqe = FAKE_MAX_CQE, .max_srq = 10, .max_srq_wr = FAKE_MAX_WR, .max_srq_sge = FAKE_MAX_SGE, .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16, .phys_port_cnt = 1, },
		.response_length = fake_kernel.device_reply_size ?: sizeof(reply),
		.hca_core_clock = 1000,
		.max_dm_size = 4096,
	};

	/* Everything is stored, so that a library which reads past response_length is caught. */
	memcpy(core->out, &reply, min(core->out_size, sizeof(reply)));
}

static void describe_port(struct ib_uverbs_query_port_resp *reply)
{
	*reply = (struct ib_uverbs_query_port_resp){
		.state = IBV_PORT_ACTIVE,
		.max_mtu = IBV_MTU_2048,
		.gid_tbl_len = FAKE_GID_SLOTS,
		.pkey_tbl_len = 2,
		.active_width = 2,
		.active_speed = 32,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
	};
}

static int take_posts(const struct buffers *core)
{
	const struct ib_uverbs_post_recv *header = core->in;
	const char *requests = (const char *)core->in + sizeof(*header);
	const struct ib_uverbs_sge *sge =
		(const void *)(requests + header->wr_count * header->wqe_size);

	if ((const char *)(sge + header->sge_count) != (const char *)core->in + core->in_size)
		return EINVAL;
	for (uint32_t i = 0; i < header->wr_count; i++) {
		/* Both kinds of request begin alike. */
		const struct ib_uverbs_recv_wr *request =
			(const void *)(requests + i * header->wqe_size);

		if (i + 1 == fake_kernel.failing_wr) {
			*(uint32_t *)core->out = i + 1;
			return fake_kernel.failing_error;
		}
		fake_kernel.posted++;
		fake_kernel.posted_sum += request->wr_id;
		for (uint32_t j = 0; j < request->num_sge; j++)
			fake_kernel.posted_sum += sge++->length;
	}
	return 0;
}

static void give_completions(const struct ib_uverbs_poll_cq *request,
			     struct ib_uverbs_poll_cq_resp *reply)
{
	for (reply->count = 0; reply->count < request->ne && fake_kernel.completions;
	     reply->count++)
		reply->wc[reply->count] = (struct ib_uverbs_wc){
			.wr_id = fake_kernel.completions--,
			.status = fake_kernel.completion_status,
			.qp_num = fake_kernel.last_qp_num,
		};
}

static int echo_udata(const struct buffers *driver)
{
	const struct fake_udata *in = driver->in;
	struct fake_udata *out = driver->out;

	if (driver->in_size < sizeof(*in) || driver->out_size < sizeof(*out))
		return EINVAL;
	for (size_t i = 0; i < ARRAY_SIZE(in->words); i++)
		out->words[i] = in->words[i] + 1;
	return 0;
}

/* Fills in the reply, whose first word holds the new handle if the command makes an object. */
static int answer(uint32_t number, struct buffers *core, const struct buffers *driver)
{
	const struct ib_uverbs_modify_qp *modify_qp = core->in;
	const struct ib_uverbs_reg_mr *reg_mr = core->in;
	uint32_t *words = core->out;

	if (number == IB_USER_VERBS_CMD_MODIFY_QP && modify_qp->attr_mask & IBV_QP_STATE)
		fake_kernel.qp_state = modify_qp->qp_state;
	if (!words)
		return 0;
	switch (number) {
	case IB_USER_VERBS_CMD_GET_CONTEXT:
		words[0] = new_events(&fake_kernel.async_fd);
		words[1] = 2;
		return 0;
	case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
		words[0] = new_events(&fake_kernel.channel_fd);
		return 0;
	case IB_USER_VERBS_CMD_QUERY_DEVICE:
	case FAKE_EXTENDED(QUERY_DEVICE):
		describe_device(core);
		return 0;
	case IB_USER_VERBS_CMD_QUERY_PORT:
		describe_port(core->out);
		return 0;
	case IB_USER_VERBS_CMD_REG_MR:
		words[1] = words[2] = words[0] << 8;
		return fake_kernel.lacks_optional_access &&
				       reg_mr->access_flags & IBV_ACCESS_OPTIONAL_RANGE
			       ? EINVAL
			       : 0;
	case IB_USER_VERBS_CMD_REREG_MR:
		words[0] = words[1] = 0x7700;
		return 0;
	case IB_USER_VERBS_CMD_CREATE_CQ:
	case FAKE_EXTENDED(CREATE_CQ):
		words[1] = FAKE_MAX_CQE;
		return echo_udata(driver);
	case IB_USER_VERBS_CMD_RESIZE_CQ:
		words[0] = ((const struct ib_uverbs_resize_cq *)core->in)->cqe + 1;
		return 0;
	case IB_USER_VERBS_CMD_CREATE_QP:
	case FAKE_EXTENDED(CREATE_QP):
		words[1] = fake_kernel.last_qp_num = words[0] + 1000;
		words[2] = words[3] = FAKE_MAX_WR;
		fake_kernel.qp_state = IBV_QPS_RESET;
		return 0;
	case IB_USER_VERBS_CMD_QUERY_QP:
		((struct ib_uverbs_query_qp_resp *)core->out)->qp_state = fake_kernel.qp_state;
		return 0;
	case IB_USER_VERBS_CMD_CREATE_SRQ:
	case IB_USER_VERBS_CMD_CREATE_XSRQ:
		words[1] = FAKE_MAX_WR;
		words[3] = words[0] + 2000;
		return 0;
	case IB_USER_VERBS_CMD_DESTROY_CQ:
	case IB_USER_VERBS_CMD_DESTROY_QP:
	case IB_USER_VERBS_CMD_DESTROY_SRQ:
		words[0] = fake_kernel.events_read;
		return 0;
	case IB_USER_VERBS_CMD_POST_SEND:
	case IB_USER_VERBS_CMD_POST_RECV:
	case IB_USER_VERBS_CMD_POST_SRQ_RECV:
		return take_posts(core);
	case IB_USER_VERBS_CMD_POLL_CQ:
		give_completions(core->in, core->out);
		return 0;
	default:
		return 0;
	}
}

static uint32_t next_handle = 1;

static int execute(const struct rule *rule, struct buffers *core, const struct buffers *driver)
{
	int error;

	if (core->in_size < rule->request_size || core->out_size < rule->reply_size)
		return ENOSPC;
	fake_kernel.commands++;
	fake_kernel.last_command = rule->number;
	memcpy(fake_kernel.last_request, core->in, core->in_size);
	if (fake_kernel.unplugged) {
		fake_kernel.objects += min(rule->objects, 0);
		return EIO;
	}
	if (fake_kernel.failing_error && !fake_kernel.failing_wr &&
	    fake_kernel.failing_command == rule->number)
		return fake_kernel.failing_error;
	if (rule->objects >= 0 && countdown_ends())
		return ENOMEM;
	if (rule->objects > 0 && rule->reply_size)
		*(uint32_t *)core->out = next_handle++;
	error = answer(rule->number, core, driver);
	if (!error)
		fake_kernel.objects += rule->objects;
	return error;
}

static int run_extended(const struct rule *rule, const struct ib_uverbs_cmd_hdr *header,
			size_t size)
{
	const struct ib_uverbs_ex_cmd_hdr *more = (const void *)(header + 1);
	struct buffers core = { more + 1, header->in_words * 8, (void *)(uintptr_t)more->response,
				header->out_words * 8 };
	struct buffers driver = { (const char *)core.in + core.in_size, more->provider_in_words * 8,
				  NULL, more->provider_out_words * 8 };

	if (sizeof(*header) + sizeof(*more) + core.in_size + driver.in_size != size ||
	    more->cmd_hdr_reserved || !core.out != !(core.out_size + driver.out_size))
		return EINVAL;
	if (core.out)
		driver.out = (char *)core.out + core.out_size;
	return execute(rule, &core, &driver);
}

static int run_legacy(const struct rule *rule, const struct ib_uverbs_cmd_hdr *header, size_t size)
{
	struct buffers core = { header + 1, size - sizeof(*header), NULL, header->out_words * 4 };
	struct buffers driver = { (const char *)core.in + rule->request_size,
				  core.in_size - rule->request_size, NULL, 0 };

	if (header->in_words * 4U != size)
		return EINVAL;
	if (rule->reply_size) {
		core.out = (void *)(uintptr_t)(*(const uint64_t *)core.in);
		driver.out = (char *)core.out + rule->reply_size;
		driver.out_size = core.out_size - rule->reply_size;
	}
	return execute(rule, &core, &driver);
}

WRAP(ssize_t, write, int fd, const void *data, size_t size)
{
	const struct ib_uverbs_cmd_hdr *header = data;
	const struct rule *rule;

	if (!is_device(fd))
		return __real_write(fd, data, size);
	if (fake_kernel.writes_short)
		return (ssize_t)size - 4;
	rule = find_rule(header->command);
	if (fake_kernel.refuses_write || !rule)
		errno = rule ? EACCES : EOPNOTSUPP;
	else if (header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED)
		errno = run_extended(rule, header, size);
	else
		errno = run_legacy(rule, header, size);
	return errno ? -1 : (ssize_t)size;
}

static struct ib_uverbs_attr *find_attr(struct ib_uverbs_ioctl_hdr *header, uint16_t id)
{
	static struct ib_uverbs_attr absent;

	for (size_t i = 0; i < header->num_attrs; i++)
		if (header->attrs[i].attr_id == id)
			return &header->attrs[i];
	return &absent;
}

static void *pointer_in(const struct ib_uverbs_attr *attr)
{
	return (void *)(uintptr_t)attr->data;
}

static struct buffers buffers_of(struct ib_uverbs_ioctl_hdr *header, uint16_t in_id,
				 uint16_t out_id)
{
	struct ib_uverbs_attr *in = find_attr(header, in_id), *out = find_attr(header, out_id);

	return (struct buffers){ in->len <= sizeof(in->data) ? &in->data : pointer_in(in), in->len,
				 pointer_in(out), out->len };
}

static int invoke_write(struct ib_uverbs_ioctl_hdr *header)
{
	struct buffers core = buffers_of(header, UVERBS_ATTR_CORE_IN, UVERBS_ATTR_CORE_OUT);
	struct buffers driver = buffers_of(header, UVERBS_ATTR_UHW_IN, UVERBS_ATTR_UHW_OUT);
	const struct rule *rule = find_rule(find_attr(header, UVERBS_ATTR_WRITE_CMD)->data);

	fake_kernel.commands_by_ioctl++;
	return rule ? execute(rule, &core, &driver) : EOPNOTSUPP;
}

static int query_gid(struct ib_uverbs_ioctl_hdr *header)
{
	static const uint8_t gids[2][16] = { { [10] = 0xff, 0xff, 192, 0, 2, 1 },
					     { 0xfe, 0x80, [15] = 1 } };
	struct ib_uverbs_gid_entry *entry =
		pointer_in(find_attr(header, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY));
	uint64_t index = find_attr(header, UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX)->data;

	if (index < FAKE_FIRST_GID || index >= FAKE_GID_SLOTS)
		return index < FAKE_FIRST_GID ? ENODATA : EINVAL;
	memcpy(entry->gid, gids[index - FAKE_FIRST_GID], sizeof(entry->gid));
	entry->gid_type = IBV_GID_TYPE_ROCE_V2;
	entry->netdev_ifindex = fake_kernel.ifindex;
	return 0;
}

static int query_port_speed(struct ib_uverbs_ioctl_hdr *header)
{
	struct ib_uverbs_attr *speed = find_attr(header, KERNEL_ATTR_PORT_SPEED_RESP);

	if (!fake_kernel.port_speed)
		return EPROTONOSUPPORT;
	if (find_attr(header, KERNEL_ATTR_PORT_SPEED_PORT_NUM)->data != 1 ||
	    speed->len != sizeof(uint64_t))
		return EINVAL;
	*(uint64_t *)pointer_in(speed) = fake_kernel.port_speed;
	return fake_kernel.port_speed_error;
}

/* Answers with the arguments, so that a test sees that they arrived. */
static int reg_dmabuf(struct ib_uverbs_ioctl_hdr *header)
{
	struct ib_uverbs_attr *fd = find_attr(header, KERNEL_ATTR_DMABUF_FD);

	if (fd->len != sizeof(int))
		return EINVAL;
	memcpy(pointer_in(find_attr(header, KERNEL_ATTR_DMABUF_RESP_LKEY)), &fd->data, fd->len);
	*(uint32_t *)pointer_in(find_attr(header, KERNEL_ATTR_DMABUF_RESP_RKEY)) =
		find_attr(header, KERNEL_ATTR_DMABUF_OFFSET)->data +
		find_attr(header, KERNEL_ATTR_DMABUF_LENGTH)->data;
	find_attr(header, KERNEL_ATTR_DMABUF_HANDLE)->data = next_handle++;
	fake_kernel.objects++;
	return 0;
}

#define METHOD(object, method) (UVERBS_OBJECT_##object << 16 | (method))

static int run_method(struct ib_uverbs_ioctl_hdr *header)
{
	struct kernel_query_port_resp *port;

	if (header->driver_id != RDMA_DRIVER_QIB ||
	    header->length != sizeof(*header) + header->num_attrs * sizeof(header->attrs[0]))
		return EINVAL;
	switch (header->object_id << 16 | header->method_id) {
	case METHOD(DEVICE, UVERBS_METHOD_INVOKE_WRITE):
		return invoke_write(header);
	case METHOD(DEVICE, UVERBS_METHOD_QUERY_PORT):
		port = pointer_in(find_attr(header, UVERBS_ATTR_QUERY_PORT_RESP));
		describe_port(&port->base);
		port->port_cap_flags2 = IBV_PORT_VIRT_SUP;
		return fake_kernel.unplugged ? EIO : 0;
	case METHOD(DEVICE, KERNEL_METHOD_QUERY_PORT_SPEED):
		return query_port_speed(header);
	case METHOD(DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY):
		return query_gid(header);
	case METHOD(ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC):
		header->attrs[0].data_s64 = new_events(&fake_kernel.async_fd);
		return 0;
	case METHOD(MR, UVERBS_METHOD_QUERY_MR):
		*(uint32_t *)pointer_in(find_attr(header, UVERBS_ATTR_QUERY_MR_RESP_LKEY)) =
			find_attr(header, UVERBS_ATTR_QUERY_MR_HANDLE)->data << 8;
		return 0;
	case METHOD(MR, KERNEL_METHOD_REG_DMABUF_MR):
		return reg_dmabuf(header);
	default:
		return EPROTONOSUPPORT;
	}
}

/* The library's only ioctl is on a device. */
WRAP(int, ioctl, int fd, unsigned long request, ...)
{
	va_list arguments;

	va_start(arguments, request);
	errno = fake_kernel.lacks_ioctl || request != RDMA_VERBS_IOCTL || !is_device(fd)
			? ENOTTY
			: run_method(va_arg(arguments, void *));
	va_end(arguments);
	return errno ? -1 : 0;
}
