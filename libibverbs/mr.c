/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions, of every origin. */
#include <inttypes.h>

#include "libibverbs/core.h"

#define ACCESS_KNOWN (((IBV_ACCESS_FLUSH_PERSISTENT << 1) - 1) | IBV_ACCESS_OPTIONAL_RANGE)
#define ACCESS_REMOTE_CHANGE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define ACCESS_WRITES (IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE_CHANGE | IBV_ACCESS_MW_BIND)

struct hidden_mr {
	bool by_address; /* it covers the program's own pages */
	bool protected;	 /* and those are kept from children */
	struct object object;
};

static struct hidden_mr *to_hidden(const void *mr)
{
	return container_of(to_object(mr), struct hidden_mr, object);
}

int mr_check_access(struct ibv_context *context, unsigned int access)
{
	TRACE("access=%s", anyverbs_flag_names(ANYVERBS_NAMES_ACCESS, access).text);
	if (access & ~ACCESS_KNOWN)
		return fail(EINVAL, "access has the unknown bits %#x", access & ~ACCESS_KNOWN);
	if (access & ACCESS_REMOTE_CHANGE && !(access & IBV_ACCESS_LOCAL_WRITE))
		return fail(
			EINVAL, "access has %s, which needs IBV_ACCESS_LOCAL_WRITE as well",
			anyverbs_flag_names(ANYVERBS_NAMES_ACCESS, access & ACCESS_REMOTE_CHANGE)
				.text);
	if (access & IBV_ACCESS_ON_DEMAND &&
	    !(to_context(context)->limits.odp_caps.general_caps & IBV_ODP_SUPPORT))
		return fail(EOPNOTSUPP,
			    "access has IBV_ACCESS_ON_DEMAND, but %s has no on-demand paging%s",
			    context->device->name, cite(context, "general_odp_caps", 0).text);
	return 0;
}

static bool is_implicit(const struct anyverbs_mr *mr)
{
	return !mr->ibv.addr && mr->ibv.length == SIZE_MAX && mr->access & IBV_ACCESS_ON_DEMAND;
}

static int check_extent(const struct anyverbs_mr *mr)
{
	struct ibv_context *context = mr->ibv.context;
	size_t length = mr->ibv.length;

	if (is_implicit(mr) &&
	    !(to_context(context)->limits.odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT))
		return fail(EOPNOTSUPP,
			    "%s lacks IBV_ODP_SUPPORT_IMPLICIT, so it cannot register the whole "
			    "address space%s",
			    context->device->name, cite(context, "general_odp_caps", 0).text);
	if (is_implicit(mr))
		return 0;
	if (!length)
		return fail(EINVAL, "length is 0, but a region needs at least one byte");
	if ((uintptr_t)mr->ibv.addr + length < length || mr->iova + (length - 1) < mr->iova)
		return fail(EINVAL,
			    "length %zu from addr %p, iova %#" PRIx64
			    ", runs past the end of the address space",
			    length, mr->ibv.addr, mr->iova);
	return limit_check(context, "max_mr_size", "length", length,
			   limits_of(context)->max_mr_size);
}

/* A software device is checked first. The kernel judges for itself, and is explained afterwards. */
static int check_extent_first(const struct anyverbs_mr *mr)
{
	return is_software(mr->ibv.context) ? check_extent(mr) : 0;
}

int mr_explain_extent(const struct anyverbs_mr *mr, int error)
{
	/* siw answers an impossible length with ENOMEM. */
	if (error == -EINVAL || error == -ENOMEM)
		check_extent(mr);
	if (error == -EFAULT &&
	    !anyverbs_check_range(mr->ibv.addr, mr->ibv.length, mr->access & ACCESS_WRITES) &&
	    !reason_pending()[0])
		return fail(EFAULT, "the range is mapped, yet its pages cannot be used; the cause "
				    "is not known");
	return error;
}

static int explain_extent(const struct anyverbs_mr *mr, int error)
{
	return is_software(mr->ibv.context) && error != -EFAULT ? error
								: mr_explain_extent(mr, error);
}

static bool is_pinned(const struct anyverbs_mr *mr)
{
	return !(mr->access & IBV_ACCESS_ON_DEMAND) &&
	       !(to_context(mr->ibv.context)->device->provider->descriptor.flags &
		 ANYVERBS_PROVIDER_FORK_SAFE);
}

static struct anyverbs_mr *mr_new(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				  unsigned int access)
{
	struct anyverbs_mr *mr = object_new(pd->context, KIND_MR, sizeof(struct hidden_mr),
					    sizeof(*mr), ops_of(pd)->mr_size);

	if (!mr)
		return NULL;
	mr->ibv.context = pd->context;
	mr->ibv.pd = pd;
	mr->ibv.addr = addr;
	mr->ibv.length = length;
	mr->iova = iova;
	mr->access = access;
	object_use(mr, pd);
	return mr;
}

static struct ibv_mr *mr_finish(struct anyverbs_mr *mr, int error)
{
	if (!error)
		TRACE("lkey=%#x, rkey=%#x", mr->ibv.lkey, mr->ibv.rkey);
	return object_finish(mr, error);
}

/* Kernel drivers take IBV_ACCESS_ZERO_BASED, but address such a region by its iova all the same. */
static bool counts_from_zero(struct ibv_context *context, unsigned int access)
{
	return access & IBV_ACCESS_ZERO_BASED && to_context(context)->device->software;
}

int mr_check_in_buf(struct ibv_pd *pd, const struct ibv_buf *buf, const void *addr, size_t length)
{
	size_t offset;

	if (buf->pd != pd)
		return fail(EINVAL, "buf was allocated on another PD");
	offset = (uintptr_t)addr - (uintptr_t)buf->addr;
	if (offset > buf->size || length > buf->size - offset)
		return fail(EINVAL, "%zu bytes at %p reach outside buf, which has %zu at %p",
			    length, addr, buf->size, buf->addr);
	return 0;
}

/* @buf is NULL for ordinary memory. */
static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
			     unsigned int access, struct ibv_buf *buf)
{
	int error = object_check(pd, KIND_PD, "pd") ?: mr_check_access(pd->context, access);
	struct hidden_mr *hidden;
	struct anyverbs_mr *mr;

	TRACE("addr=%p, length=%zu, iova=%#" PRIx64, addr, length, iova);
	if (!error && buf)
		error = object_check(buf, KIND_BUF, "buf")
				?: mr_check_in_buf(pd, buf, addr, length);
	if (error)
		return error_pointer(error);
	if (iova == (uintptr_t)addr && counts_from_zero(pd->context, access))
		iova = 0;
	mr = mr_new(pd, addr, length, iova, access);
	if (!mr)
		return error_pointer(-ENOMEM);
	mr->buf = buf;
	object_use(mr, buf);
	hidden = to_hidden(mr);
	hidden->by_address = true;
	hidden->protected = is_pinned(mr);

	error = check_extent_first(mr);
	if (!error && hidden->protected)
		error = anyverbs_dontfork_range(addr, length);
	if (!error) {
		error = OPERATE(pd->context, reg_mr, &mr->ibv);
		if (error && hidden->protected)
			anyverbs_dofork_range(addr, length);
	}
	return mr_finish(mr, explain_extent(mr, error));
}

struct ibv_mr *own_ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return VERB_POINTER("ibv_reg_mr", reg_mr(pd, addr, length, (uintptr_t)addr, access, NULL));
}

struct ibv_mr *own_ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				   int access)
{
	return VERB_POINTER("ibv_reg_mr_iova", reg_mr(pd, addr, length, iova, access, NULL));
}

struct ibv_mr *own_ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				    unsigned int access)
{
	/* Other headers send both verbs above here, so name the one in the program's source. */
	return VERB_POINTER(iova == (uintptr_t)addr ? "ibv_reg_mr" : "ibv_reg_mr_iova",
			    reg_mr(pd, addr, length, iova, access, NULL));
}

struct ibv_mr *own_ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buf, void *addr, size_t length,
				  int access)
{
	return VERB_POINTER("ibv_reg_buf_mr",
			    buf ? reg_mr(pd, addr, length, (uintptr_t)addr, access, buf)
				: error_pointer(fail_null("buf")));
}

static struct ibv_mr *reg_fd_mr(struct ibv_pd *pd, int fd, uint64_t offset, size_t length,
				uint64_t iova, unsigned int access)
{
	int error = object_check(pd, KIND_PD, "pd") ?: mr_check_access(pd->context, access);
	struct anyverbs_mr *mr;

	TRACE("fd=%d, offset=%#" PRIx64 ", length=%zu, iova=%#" PRIx64, fd, offset, length, iova);
	if (error)
		return error_pointer(error);
	/* That is how programs ask whether the device has dma-buf at all. */
	if (fd == -1)
		call_is_probe();
	/* Such a region has no address; programs expect its offset there. */
	mr = mr_new(pd, (void *)(uintptr_t)offset, length, iova, access);
	if (!mr)
		return error_pointer(-ENOMEM);
	return mr_finish(mr, check_extent_first(mr)
				     ?: OPERATE(pd->context, reg_fd_mr, &mr->ibv, fd, offset));
}

struct ibv_mr *own_ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
				     uint64_t iova, int fd, int access)
{
	return VERB_POINTER("ibv_reg_dmabuf_mr", reg_fd_mr(pd, fd, offset, length, iova, access));
}

int mr_check_init_attr(const struct ibv_mr_init_attr *attr)
{
	bool by_fd;

	if (!attr)
		return fail_null("mr_init_attr");
	by_fd = attr->comp_mask & IBV_REG_MR_MASK_FD;
	if (by_fd == !!(attr->comp_mask & IBV_REG_MR_MASK_ADDR))
		return fail(
			EINVAL,
			"comp_mask must have one of IBV_REG_MR_MASK_ADDR and IBV_REG_MR_MASK_FD");
	if (!by_fd && attr->comp_mask & IBV_REG_MR_MASK_FD_OFFSET)
		return fail(EINVAL, "IBV_REG_MR_MASK_FD_OFFSET needs IBV_REG_MR_MASK_FD");
	if (attr->comp_mask & IBV_REG_MR_MASK_BUF && (by_fd || !attr->buf))
		return fail(EINVAL, "IBV_REG_MR_MASK_BUF needs buf and IBV_REG_MR_MASK_ADDR");
	return check_comp_mask(attr->comp_mask, (IBV_REG_MR_MASK_BUF << 1) - 1);
}

static struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, const struct ibv_mr_init_attr *attr)
{
	int error = mr_check_init_attr(attr);
	bool has_iova;

	if (attr && attr->comp_mask & IBV_REG_MR_MASK_DMAH)
		return fail_pointer(
			EOPNOTSUPP,
			"comp_mask has IBV_REG_MR_MASK_DMAH, but no provider has DMA handles");
	if (error)
		return error_pointer(error);
	has_iova = attr->comp_mask & IBV_REG_MR_MASK_IOVA;
	if (attr->comp_mask & IBV_REG_MR_MASK_FD)
		return reg_fd_mr(pd, attr->fd,
				 attr->comp_mask & IBV_REG_MR_MASK_FD_OFFSET ? attr->fd_offset : 0,
				 attr->length, has_iova ? attr->iova : 0, attr->access);
	return reg_mr(pd, attr->addr, attr->length, has_iova ? attr->iova : (uintptr_t)attr->addr,
		      attr->access, attr->comp_mask & IBV_REG_MR_MASK_BUF ? attr->buf : NULL);
}

struct ibv_mr *own_ibv_reg_mr_ex(struct ibv_pd *pd, struct ibv_mr_init_attr *mr_init_attr)
{
	return VERB_POINTER("ibv_reg_mr_ex", reg_mr_ex(pd, mr_init_attr));
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned int access)
{
	int error = object_check(pd, KIND_PD, "pd") ?: object_check_in(pd->context, dm, KIND_DM, "dm") ?: mr_check_access(pd->context, access) ?: dm_check_range(dm, offset, length);
	struct anyverbs_mr *mr;

	if (error)
		return error_pointer(error);
	if (!(access & IBV_ACCESS_ZERO_BASED))
		return fail_pointer(
			EINVAL, "access lacks IBV_ACCESS_ZERO_BASED, which device memory needs");
	mr = mr_new(pd, NULL, length, 0, access);
	if (!mr)
		return error_pointer(-ENOMEM);
	object_use(mr, dm);
	/* The range lies within dm, and that is all: cards take an empty one. */
	return mr_finish(mr, OPERATE(pd->context, reg_dm_mr, &mr->ibv, dm, offset));
}

static struct ibv_mr *verb_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				     size_t length, unsigned int access)
{
	return VERB_POINTER("ibv_reg_dm_mr", reg_dm_mr(pd, dm, offset, length, access));
}

/* With @handle, imports a region. Without, makes the null one. */
static struct ibv_mr *addressless_mr(struct ibv_pd *pd, const uint32_t *handle)
{
	int error = object_check(pd, KIND_PD, "pd");
	struct anyverbs_mr *mr;

	if (error)
		return error_pointer(error);
	mr = mr_new(pd, NULL, SIZE_MAX, 0, IBV_ACCESS_LOCAL_WRITE);
	if (!mr)
		return error_pointer(-ENOMEM);
	if (!handle)
		return mr_finish(mr, OPERATE(pd->context, alloc_null_mr, &mr->ibv));
	mr->ibv.handle = *handle;
	/* The kernel does not tell its rights, so our checks must not assume that it lacks any. */
	mr->access = ACCESS_WRITES | IBV_ACCESS_REMOTE_READ;
	return mr_finish(mr, OPERATE(pd->context, import_mr, &mr->ibv));
}

static struct ibv_mr *verb_alloc_null_mr(struct ibv_pd *pd)
{
	return VERB_POINTER("ibv_alloc_null_mr", addressless_mr(pd, NULL));
}

struct ibv_mr *own_ibv_import_mr(struct ibv_pd *pd, uint32_t mr_handle)
{
	return VERB_POINTER("ibv_import_mr", addressless_mr(pd, &mr_handle));
}

int mr_check_rereg_flags(int flags)
{
	if (!flags || flags & ~IBV_REREG_MR_FLAGS_SUPPORTED)
		return fail(EINVAL,
			    "flags is %#x, but must be one or more of IBV_REREG_MR_CHANGE_*",
			    flags);
	return 0;
}

/* @wanted comes with the arguments, and leaves with the whole new state. */
static int plan_rereg(struct anyverbs_mr *mr, int flags, struct anyverbs_mr *wanted)
{
	struct anyverbs_mr given = *wanted;
	int error = object_check(mr, KIND_MR, "mr");

	if (error)
		return error;
	TRACE("flags=%#x, addr=%p, length=%zu", flags, given.ibv.addr, given.ibv.length);
	error = mr_check_rereg_flags(flags);
	if (error)
		return error;
	if (!to_hidden(mr)->by_address)
		return fail(EINVAL, "only a region that was registered by address can be changed");
	*wanted = *mr;
	if (flags & IBV_REREG_MR_CHANGE_PD) {
		wanted->ibv.pd = given.ibv.pd;
		error = object_check_in(mr->ibv.context, given.ibv.pd, KIND_PD, "pd");
	}
	if (!error && flags & IBV_REREG_MR_CHANGE_ACCESS) {
		wanted->access = given.access;
		error = mr_check_access(mr->ibv.context, given.access);
	}
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
		wanted->ibv.addr = given.ibv.addr;
		wanted->ibv.length = given.ibv.length;
		wanted->buf = NULL;
	}
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION ||
	    counts_from_zero(mr->ibv.context, wanted->access ^ mr->access))
		wanted->iova = counts_from_zero(mr->ibv.context, wanted->access)
				       ? 0
				       : (uintptr_t)wanted->ibv.addr;
	return error ?: check_extent(wanted);
}

static int rereg_mr(struct anyverbs_mr *mr, int flags, struct anyverbs_mr *wanted, int *code)
{
	int error = plan_rereg(mr, flags, wanted);
	bool protect;

	*code = IBV_REREG_MR_ERR_INPUT;
	if (error)
		return error;
	*code = IBV_REREG_MR_ERR_DONT_FORK_NEW;
	protect = is_pinned(wanted);
	if (protect)
		error = anyverbs_dontfork_range(wanted->ibv.addr, wanted->ibv.length);
	if (error)
		return explain_extent(wanted, error);

	*code = IBV_REREG_MR_ERR_CMD;
	error = OPERATE(mr->ibv.context, rereg_mr, &mr->ibv, flags, wanted);
	if (error) {
		if (protect)
			anyverbs_dofork_range(wanted->ibv.addr, wanted->ibv.length);
		if (error == -EACCES && !(mr->access & ACCESS_WRITES) &&
		    wanted->access & ACCESS_WRITES)
			return fail(EACCES,
				    "the kernel refused to add %s to a region that was pinned for "
				    "reading only; register it anew",
				    anyverbs_flag_names(ANYVERBS_NAMES_ACCESS,
							wanted->access & ACCESS_WRITES)
					    .text);
		return explain_extent(wanted, error);
	}
	if (to_hidden(mr)->protected)
		anyverbs_dofork_range(mr->ibv.addr, mr->ibv.length);
	to_hidden(mr)->protected = protect;
	object_replace_use(mr, mr->ibv.pd, wanted->ibv.pd);
	wanted->ibv.handle = mr->ibv.handle;
	wanted->ibv.lkey = mr->ibv.lkey;
	wanted->ibv.rkey = mr->ibv.rkey;
	*mr = *wanted;
	return 0;
}

int own_ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
		     int access)
{
	struct anyverbs_mr wanted = { .ibv = { .pd = pd, .addr = addr, .length = length },
				      .access = access };
	int code;

	return VERB_ERRNO("ibv_rereg_mr", rereg_mr((struct anyverbs_mr *)mr, flags, &wanted, &code))
		       ? code
		       : 0;
}

int mr_release(void *public)
{
	struct ibv_mr *mr = public;
	int error = OPERATE(mr->context, dereg_mr, mr);

	if (!error && to_hidden(mr)->protected)
		anyverbs_dofork_range(mr->addr, mr->length);
	return error;
}

int own_ibv_dereg_mr(struct ibv_mr *mr)
{
	return VERB_ERRNO("ibv_dereg_mr", object_destroy(mr, KIND_MR, "mr"));
}

void own_ibv_unimport_mr(struct ibv_mr *mr)
{
	VERB_NEGATIVE("ibv_unimport_mr", object_abandon(mr, KIND_MR, "mr", true));
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *sg_list, uint32_t num_sge)
{
	int error = object_check(pd, KIND_PD, "pd");

	if (error)
		return error;
	TRACE("advice=%d, flags=%#x, num_sge=%u", advice, flags, num_sge);
	if ((unsigned int)advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return fail(EOPNOTSUPP, "advice is %d, which is none of IBV_ADVISE_MR_ADVICE_*",
			    advice);
	if (flags & ~IBV_ADVISE_MR_FLAG_FLUSH)
		return fail(EINVAL, "flags is %#x, but may only have IBV_ADVISE_MR_FLAG_FLUSH",
			    flags);
	if (!sg_list || !num_sge)
		return fail(EINVAL, "sg_list is empty");
	return OPERATE(pd->context, advise_mr, pd, advice, flags, sg_list, num_sge);
}

static int verb_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
			  struct ibv_sge *sg_list, uint32_t num_sge)
{
	return VERB_ERRNO("ibv_advise_mr", advise_mr(pd, advice, flags, sg_list, num_sge));
}

void mr_install(struct verbs_context *verbs)
{
	verbs->reg_mr_ex = ibv_reg_mr_ex;
	verbs->reg_dm_mr = verb_reg_dm_mr;
	verbs->alloc_null_mr = verb_alloc_null_mr;
	verbs->advise_mr = verb_advise_mr;
}
