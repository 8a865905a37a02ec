// SPDX-License-Identifier: BSD-2-Clause
/* Contexts with their UAR pages, and what a device says about itself. */
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

/* IB_UVERBS_DEVICE_CC_DMA_BOUNCE, which the headers of Linux 6.1 lack. */
#define DEVICE_CC_DMA_BOUNCE (UINT64_C(1) << 41)

struct list contexts = LIST_INIT(contexts);

static _Atomic unsigned int next_quirks;

void mlx5_model_set_quirks(unsigned int quirks)
{
	next_quirks = quirks;
}

struct context *context_open(const struct device *device)
{
	struct context *context = calloc(1, sizeof(*context));

	if (context) {
		context->device = device;
		context->quirks = next_quirks;
		context->uars_per_page = 1;
		list_append(&contexts, &context->link);
	}
	return context;
}

void context_close(struct context *context)
{
	struct object *object, *following;

	for (int kind = 0; kind < KIND_COUNT; kind++)
		list_for_each_safe(object, following, &objects[kind], link) {
			if (object->context != context)
				continue;
			if (kind == KIND_CQ)
				cq_release_channel((struct cq *)object);
			object_destroy(object);
		}
	if (context->async)
		event_queue_put(context->async);
	list_remove(&context->link);
	free(context);
}

void mlx5_model_unplug(void)
{
	const struct ib_uverbs_async_event_desc event = { .event_type = IBV_EVENT_DEVICE_FATAL };
	struct context *context;

	pthread_mutex_lock(&model_lock);
	list_for_each(context, &contexts, link) {
		context->unplugged = true;
		if (context->async)
			event_queue_push(context->async, &event, sizeof(event));
	}
	pthread_mutex_unlock(&model_lock);
}

static int count_bfregs(struct context *context, const struct mlx5_ib_alloc_ucontext_req_v2 *asked)
{
	context->uars_per_page =
		asked->lib_caps & MLX5_LIB_CAP_4K_UAR ? getpagesize() / UAR_BYTES : 1;
	if (asked->num_low_latency_bfregs >=
	    align_up(asked->total_num_bfregs, NON_FP_BFREGS_PER_UAR))
		return -EINVAL;
	if (asked->total_num_bfregs > MAX_BFREGS)
		return -ENOMEM;
	context->bfregs =
		align_up(asked->total_num_bfregs, context->uars_per_page * NON_FP_BFREGS_PER_UAR);
	context->low_latency_bfregs = asked->num_low_latency_bfregs;
	return 0;
}

/*
 * Like kernels before 5.7, this ignores a request for dynamic UARs, which need ioctls, and
 * allocates static ones. DEVX is granted, and then never answers.
 */
int get_context(struct command *command)
{
	struct ib_uverbs_get_context_resp reply = { .num_comp_vectors = COMPLETION_VECTORS };
	struct context *context = command->context;
	struct mlx5_ib_alloc_ucontext_req_v2 asked;
	struct mlx5_ib_alloc_ucontext_resp granted;
	int status, fd;

	command_read_driver(command, &asked, sizeof(asked));
	if (context->async ||
	    command->driver_in_length < offsetof(__typeof__(asked), max_cqe_version))
		return -EINVAL;
	if (asked.flags & ~MLX5_IB_ALLOC_UCTX_DEVX || asked.comp_mask || asked.reserved0 ||
	    asked.reserved1 || asked.reserved2)
		return -EOPNOTSUPP;
	status = count_bfregs(context, &asked);
	if (!status)
		status = engine_start();
	if (status)
		return status;
	context->async = event_queue_create(&fd);
	if (!context->async)
		return -EMFILE;
	context->cqe_version = min(asked.max_cqe_version, 1);

	granted = (struct mlx5_ib_alloc_ucontext_resp){
		.qp_tab_size = 1 << 24,
		.bf_reg_size = context->device->write_combining ? BFREG_BYTES : 0,
		.tot_bfregs = context->bfregs,
		.cache_line_size = CACHE_LINE,
		.max_sq_desc_sz = MAX_SEND_WQE_BYTES,
		.max_rq_desc_sz = MAX_RECV_WQE_BYTES,
		.max_send_wqebb = MAX_QUEUE_ENTRIES,
		.max_recv_wr = MAX_QUEUE_ENTRIES,
		.max_srq_recv_wr = MAX_QUEUE_ENTRIES,
		.num_ports = 1,
		.comp_mask = MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET,
		.hca_core_clock_offset = CLOCK_OFFSET,
		.response_length = min(command->driver_out_length, sizeof(granted)),
		.cqe_version = context->cqe_version,
		.cmds_supp_uhw =
			MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
		.eth_min_inline = context->device->ethernet ? MLX5_USER_INLINE_MODE_NONE : 0,
		.num_dyn_bfregs = DYNAMIC_BFREGS,
		.log_uar_size = 12,
		.num_uars_per_page = getpagesize() / UAR_BYTES,
	};
	reply.async_fd = fd;
	command_reply(command, &reply, sizeof(reply));
	command_reply_driver(command, &granted, sizeof(granted));
	return 0;
}

int context_check_map(struct context *context, size_t length, int protection, off_t offset,
		      unsigned int *page)
{
	size_t page_size = getpagesize();
	unsigned int kind = (offset / page_size) >> 8;
	unsigned int per_page = NON_FP_BFREGS_PER_UAR * context->uars_per_page;
	bool dynamic = kind == MLX5_IB_MMAP_ALLOC_WC;

	*page = (offset / page_size) & 0xff;
	if (!context->async || length != page_size || offset % page_size)
		return -EINVAL;
	if (kind == MLX5_IB_MMAP_CORE_CLOCK) {
		*page = CLOCK_PAGE;
		return protection & PROT_WRITE ? -EPERM : take_planned_failure();
	}
	if (dynamic || kind == MLX5_IB_MMAP_WC_PAGE) {
		if (!context->device->write_combining ||
		    context->quirks & MLX5_MODEL_NO_WC_MAPPINGS)
			return -EPERM;
	} else if (kind != MLX5_IB_MMAP_NC_PAGE && kind != MLX5_IB_MMAP_REGULAR_PAGE) {
		return -EINVAL;
	}
	if (*page >= (dynamic ? DYNAMIC_BFREGS : context->bfregs) / per_page)
		return -EINVAL;
	if (dynamic) {
		*page += context->bfregs / per_page;
		if (context->pages[*page])
			return -EINVAL;
	}
	return take_planned_failure();
}

bool context_has_dynamic_bfreg(struct context *context, uint32_t index)
{
	return index < DYNAMIC_BFREGS &&
	       context_uar(context, (context->bfregs + index) / NON_FP_BFREGS_PER_UAR);
}

/* NULL if the program has not mapped it. */
uint8_t *context_uar(struct context *context, unsigned int uar)
{
	uint8_t *page = context->pages[uar / context->uars_per_page];

	return page ? page + uar % context->uars_per_page * UAR_BYTES : NULL;
}

/* The last registers go to one QP each. After that, QPs share the others but number zero. */
int context_alloc_bfreg(struct context *context)
{
	unsigned int first_low_latency = context->bfregs - context->low_latency_bfregs;
	unsigned int *users = context->bfreg_users;
	unsigned int chosen = first_low_latency;

	while (chosen < context->bfregs && users[chosen])
		chosen++;
	if (chosen == context->bfregs) {
		chosen = first_low_latency > 1;
		for (unsigned int other = 2; other < first_low_latency; other++)
			if (users[other] < users[chosen])
				chosen = other;
	}
	users[chosen]++;
	return chosen;
}

int check_path(const struct device *device, uint8_t port, bool global, uint8_t sgid_index)
{
	struct gid_entry gid;

	if (port != 1 || (device->ethernet && !global) ||
	    (global && sgid_index >= GID_TABLE_LENGTH))
		return -EINVAL;
	return !global || device_gid(device, sgid_index, &gid) ? 0 : -ENODATA;
}

static void add_every_capability(struct ib_uverbs_ex_query_device_resp *reply)
{
	reply->base.device_cap_flags |= IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
					IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_XRC |
					IBV_DEVICE_UD_IP_CSUM | IBV_DEVICE_RAW_IP_CSUM |
					IBV_DEVICE_MANAGED_FLOW_STEERING;
	reply->base.max_mw = MAX_OBJECTS;
	reply->odp_caps.general_caps = IBV_ODP_SUPPORT;
	reply->odp_caps.per_transport_caps.rc_odp_caps =
		IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_SRQ_RECV;
	reply->xrc_odp_caps = IBV_ODP_SUPPORT_SEND;
	reply->rss_caps.max_rwq_indirection_tables = MAX_OBJECTS;
	reply->max_wq_type_rq = MAX_OBJECTS;
	reply->raw_packet_caps = IBV_RAW_PACKET_CAP_IP_CSUM;
	reply->tm_caps.max_num_tags = 127;
	reply->max_dm_size = 128 << 10;
}

int query_device(struct command *command)
{
	const struct device *device = command->context->device;
	struct mlx5_ib_query_device_resp extras = {
		.response_length = min(command->driver_out_length, sizeof(extras)),
	};
	struct ib_uverbs_ex_query_device_resp reply = {
		.base = {
			.fw_ver = UINT64_C(16) << 32 | 35 << 16 | 1012,
			.node_guid = htobe64(device_guid(device)),
			.sys_image_guid = htobe64(device_guid(device)),
			.max_mr_size = UINT64_MAX,
			.page_size_cap = ~UINT64_C(0xfff),
			.vendor_id = 0x02c9,
			.vendor_part_id = device->pci_id,
			.max_qp = MAX_OBJECTS,
			.max_qp_wr = MAX_QUEUE_ENTRIES,
			.device_cap_flags = IBV_DEVICE_PORT_ACTIVE_EVENT |
					    IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN,
			.max_sge = 30,
			.max_sge_rd = 30,
			.max_cq = MAX_OBJECTS,
			.max_cqe = MAX_CQ_ENTRIES - 1,
			.max_mr = MAX_OBJECTS,
			.max_pd = MAX_OBJECTS,
			.max_qp_rd_atom = MAX_READS,
			.max_res_rd_atom = MAX_READS * MAX_OBJECTS,
			.max_qp_init_rd_atom = MAX_READS,
			.atomic_cap = IBV_ATOMIC_HCA,
			.max_mcast_grp = MAX_GROUPS_PER_QP,
			.max_mcast_qp_attach = MAX_OBJECTS,
			.max_total_mcast_qp_attach = MAX_GROUPS_PER_QP * MAX_OBJECTS,
			.max_ah = MAX_OBJECTS,
			.max_srq = MAX_OBJECTS,
			.max_srq_wr = MAX_QUEUE_ENTRIES - 1,
			.max_srq_sge = MAX_RECV_WQE_BYTES / 16 - 1,
			.max_pkeys = PKEY_TABLE_LENGTH,
			.local_ca_ack_delay = 16,
			.phys_port_cnt = 1,
		},
		.response_length = min(command->out_length, sizeof(reply)),
		.timestamp_mask = INT64_MAX,
		.hca_core_clock = 1000000,
		.cq_moderation_caps = { .max_cq_moderation_count = 0xffff,
					.max_cq_moderation_period = 0xfff },
	};

	if (!all_zero(command->driver_in, 0, command->driver_in_length) ||
	    (command->driver_in && !all_zero(command->in, 0, command->in_length)))
		return -EINVAL;
	if (device->every_capability)
		add_every_capability(&reply);
	reply.device_cap_flags_ex = reply.base.device_cap_flags;
	if (command->context->quirks & MLX5_MODEL_CC_DMA_BOUNCE)
		reply.device_cap_flags_ex |= DEVICE_CC_DMA_BOUNCE;
	if (command->context->quirks & MLX5_MODEL_NO_ATOMICS)
		reply.base.atomic_cap = IBV_ATOMIC_NONE;
	command_reply(command, &reply, sizeof(reply));
	command_reply_driver(command, &extras, sizeof(extras));
	return 0;
}

int query_port(struct command *command)
{
	const struct device *device = command->context->device;
	struct ib_uverbs_query_port request;
	struct ib_uverbs_query_port_resp reply = {
		.port_cap_flags = IBV_PORT_CM_SUP | (device->ethernet ? IBV_PORT_IP_BASED_GIDS : 0),
		.max_msg_sz = MAX_MESSAGE,
		.gid_tbl_len = GID_TABLE_LENGTH,
		.pkey_tbl_len = PKEY_TABLE_LENGTH,
		.lid = device->lid,
		.sm_lid = !device->ethernet,
		.state = IBV_PORT_ACTIVE,
		.max_mtu = PORT_MTU,
		.active_mtu = PORT_MTU,
		.max_vl_num = 1,
		.active_width = 2,  /* four lanes */
		.active_speed = 32, /* of 25 Gb/s */
		.phys_state = 5,    /* link up */
		.link_layer =
			device->ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
		.flags = device->ethernet ? IBV_QPF_GRH_REQUIRED : 0,
	};

	command_read(command, &request, sizeof(request));
	if (request.port_num != 1)
		return -EINVAL;
	command_reply(command, &reply, sizeof(reply));
	return 0;
}

int create_comp_channel(struct command *command)
{
	struct ib_uverbs_create_comp_channel_resp reply;
	struct event_queue *queue;
	int status, fd;

	queue = event_queue_create(&fd);
	if (!queue)
		return -EMFILE;
	status = descriptor_track_channel(fd, queue);
	if (status) {
		close_untracked(fd);
		event_queue_put(queue);
		return status;
	}
	reply.fd = fd;
	command_reply(command, &reply, sizeof(reply));
	return 0;
}
