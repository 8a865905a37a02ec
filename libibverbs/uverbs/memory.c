/* SPDX-License-Identifier: BSD-2-Clause */
/* Commands about domains, regions and windows. */
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "libibverbs/uverbs/uverbs.h"

int anyverbs_cmd_alloc_pd(struct ibv_pd *pd, const struct anyverbs_udata *udata)
{
	struct ib_uverbs_alloc_pd request = { 0 };
	struct ib_uverbs_alloc_pd_resp reply;
	int error = command_run(pd->context, COMMAND(ALLOC_PD, &request, &reply, udata));

	if (!error)
		pd->handle = reply.pd_handle;
	return error;
}

int anyverbs_cmd_dealloc_pd(struct ibv_pd *pd)
{
	struct ib_uverbs_dealloc_pd request = { .pd_handle = pd->handle };

	return command_destroy(pd, COMMAND_NO_REPLY(DEALLOC_PD, &request, NULL));
}

int anyverbs_cmd_open_xrcd(struct ibv_xrcd *xrcd, int fd, int oflags)
{
	struct ib_uverbs_open_xrcd request = { .fd = fd, .oflags = oflags };
	struct ib_uverbs_open_xrcd_resp reply;
	int error = command_run(xrcd->context, COMMAND(OPEN_XRCD, &request, &reply, NULL));

	if (error == -EAGAIN && !(oflags & O_CREAT))
		return fail(EAGAIN, "the file has no XRC domain yet, and oflags lacks O_CREAT");
	if (error == -EINVAL && oflags & O_EXCL)
		return fail(EINVAL, "oflags has O_EXCL, and the file has an XRC domain already");
	if (!error)
		((struct anyverbs_xrcd *)xrcd)->handle = reply.xrcd_handle;
	return error;
}

int anyverbs_cmd_close_xrcd(struct ibv_xrcd *xrcd)
{
	struct ib_uverbs_close_xrcd request = { .xrcd_handle = xrcd_handle(xrcd) };

	return command_destroy(xrcd, COMMAND_NO_REPLY(CLOSE_XRCD, &request, NULL));
}

static int check_page_offset(const char *field, uint64_t start, uint64_t iova)
{
	uint64_t page = sysconf(_SC_PAGESIZE);

	if ((start ^ iova) % page)
		return fail(EINVAL,
			    "iova %#" PRIx64 " and %s %#" PRIx64
			    " must have the same offset in a page of %" PRIu64 " bytes",
			    iova, field, start, page);
	return 0;
}

int anyverbs_cmd_reg_mr(struct ibv_mr *mr, const struct anyverbs_udata *udata)
{
	const struct anyverbs_mr *whole = (struct anyverbs_mr *)mr;
	struct ib_uverbs_reg_mr request = {
		.start = (uintptr_t)mr->addr,
		.length = mr->length,
		.hca_va = whole->iova,
		.pd_handle = mr->pd->handle,
		.access_flags = whole->access,
	};
	struct ib_uverbs_reg_mr_resp reply;
	int error = check_page_offset("addr", request.start, request.hca_va);

	if (error)
		return error;
	error = command_run(mr->context, COMMAND(REG_MR, &request, &reply, udata));
	/* A kernel from before the optional flags refuses them. */
	if (error == -EINVAL && request.access_flags & IBV_ACCESS_OPTIONAL_RANGE) {
		request.access_flags &= ~IBV_ACCESS_OPTIONAL_RANGE;
		error = command_run(mr->context, COMMAND(REG_MR, &request, &reply, udata));
	}
	if (error)
		return error;
	mr->handle = reply.mr_handle;
	mr->lkey = reply.lkey;
	mr->rkey = reply.rkey;
	return 0;
}

int uverbs_rereg_mr(struct ibv_mr *mr, int flags, const struct anyverbs_mr *wanted)
{
	struct ib_uverbs_rereg_mr request = {
		.mr_handle = mr->handle,
		.flags = flags,
		.start = (uintptr_t)wanted->ibv.addr,
		.length = wanted->ibv.length,
		.hca_va = wanted->iova,
		.pd_handle = wanted->ibv.pd->handle,
		.access_flags = wanted->access,
	};
	struct ib_uverbs_rereg_mr_resp reply;
	int error = command_run(mr->context, COMMAND(REREG_MR, &request, &reply, NULL));

	if (error)
		return error;
	mr->lkey = reply.lkey;
	mr->rkey = reply.rkey;
	return 0;
}

int uverbs_reg_fd_mr(struct ibv_mr *mr, int fd, uint64_t offset)
{
	const struct anyverbs_mr *whole = (struct anyverbs_mr *)mr;
	struct ib_uverbs_attr attrs[] = {
		attr_handle(KERNEL_ATTR_DMABUF_HANDLE, 0),
		attr_handle(KERNEL_ATTR_DMABUF_PD_HANDLE, mr->pd->handle),
		attr_number(KERNEL_ATTR_DMABUF_OFFSET, offset),
		attr_number(KERNEL_ATTR_DMABUF_LENGTH, mr->length),
		attr_number(KERNEL_ATTR_DMABUF_IOVA, whole->iova),
		attr_in(KERNEL_ATTR_DMABUF_FD, &fd, sizeof(fd)),
		attr_number(KERNEL_ATTR_DMABUF_ACCESS_FLAGS, whole->access),
		attr_out(KERNEL_ATTR_DMABUF_RESP_LKEY, &mr->lkey, sizeof(mr->lkey)),
		attr_out(KERNEL_ATTR_DMABUF_RESP_RKEY, &mr->rkey, sizeof(mr->rkey)),
	};
	int error = method_run(mr->context, "REG_DMABUF_MR", UVERBS_OBJECT_MR,
			       KERNEL_METHOD_REG_DMABUF_MR, attrs, ARRAY_SIZE(attrs));

	if (error == -EINVAL)
		check_page_offset("offset", offset, whole->iova);
	mr->handle = attrs[0].data;
	return error;
}

int uverbs_import_mr(struct ibv_mr *mr)
{
	uint64_t length;
	struct ib_uverbs_attr attrs[] = {
		attr_handle(UVERBS_ATTR_QUERY_MR_HANDLE, mr->handle),
		attr_out(UVERBS_ATTR_QUERY_MR_RESP_LKEY, &mr->lkey, sizeof(mr->lkey)),
		attr_out(UVERBS_ATTR_QUERY_MR_RESP_RKEY, &mr->rkey, sizeof(mr->rkey)),
		attr_out(UVERBS_ATTR_QUERY_MR_RESP_LENGTH, &length, sizeof(length)),
		attr_out(UVERBS_ATTR_QUERY_MR_RESP_IOVA, &((struct anyverbs_mr *)mr)->iova,
			 sizeof(uint64_t)),
	};
	int error = method_run(mr->context, "QUERY_MR", UVERBS_OBJECT_MR, UVERBS_METHOD_QUERY_MR,
			       attrs, ARRAY_SIZE(attrs));

	if (error == -ENOENT || error == -EINVAL)
		return fail(-error, "mr_handle %u is no region of this context", mr->handle);
	mr->length = length;
	return error;
}

int anyverbs_cmd_dereg_mr(struct ibv_mr *mr)
{
	struct ib_uverbs_dereg_mr request = { .mr_handle = mr->handle };
	int error = command_destroy(mr, COMMAND_NO_REPLY(DEREG_MR, &request, NULL));

	if ((error == -EBUSY || error == -EINVAL) &&
	    ((struct anyverbs_mr *)mr)->access & IBV_ACCESS_MW_BIND)
		return fail(-error, "the kernel refused, and does not say why; a memory window may "
				    "still be bound to the region, which has IBV_ACCESS_MW_BIND");
	return error;
}

int uverbs_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *sg_list, uint32_t num_sge)
{
	struct ib_uverbs_attr attrs[] = {
		attr_handle(UVERBS_ATTR_ADVISE_MR_PD_HANDLE, pd->handle),
		attr_number(UVERBS_ATTR_ADVISE_MR_ADVICE, advice),
		attr_number(UVERBS_ATTR_ADVISE_MR_FLAGS, flags),
		attr_in(UVERBS_ATTR_ADVISE_MR_SGE_LIST, sg_list, num_sge * sizeof(*sg_list)),
	};

	return anyverbs_check_limit("num_sge", num_sge, UINT16_MAX / sizeof(*sg_list))
		       ?: method_run(pd->context, "ADVISE_MR", UVERBS_OBJECT_MR,
				     UVERBS_METHOD_ADVISE_MR, attrs, ARRAY_SIZE(attrs));
}

int anyverbs_cmd_alloc_mw(struct ibv_mw *mw, const struct anyverbs_udata *udata)
{
	struct ib_uverbs_alloc_mw request = { .pd_handle = mw->pd->handle, .mw_type = mw->type };
	struct ib_uverbs_alloc_mw_resp reply;
	int error = command_run(mw->context, COMMAND(ALLOC_MW, &request, &reply, udata));

	if (error)
		return error;
	mw->handle = reply.mw_handle;
	mw->rkey = reply.rkey;
	return 0;
}

int anyverbs_cmd_dealloc_mw(struct ibv_mw *mw)
{
	struct ib_uverbs_dealloc_mw request = { .mw_handle = mw->handle };

	return command_destroy(mw, COMMAND_NO_REPLY(DEALLOC_MW, &request, NULL));
}
