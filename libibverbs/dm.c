/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory that a provider allocates: device memory and buffers. */
#include <inttypes.h>
#include <sys/mman.h>

#include "libibverbs/core.h"

int dm_check_range(struct ibv_dm *dm, uint64_t offset, size_t length)
{
	size_t size = ((struct anyverbs_dm *)dm)->length;

	TRACE("dm_offset=%" PRIu64 ", length=%zu", offset, length);
	if (offset > size || length > size - offset)
		return fail(EINVAL,
			    "length %zu at dm_offset %" PRIu64
			    " is outside dm, which has %zu bytes",
			    length, offset, size);
	return 0;
}

static int check_copy(struct ibv_dm *dm, uint64_t offset, const void *host_addr, size_t length)
{
	int error = object_check(dm, KIND_DM, "dm");

	if (error)
		return error;
	if (!host_addr && length)
		return fail_null("host_addr");
	/* Programs expect EFAULT from a copy that is out of bounds. */
	return dm_check_range(dm, offset, length) ? -EFAULT : 0;
}

static int verb_memcpy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *host_addr,
			     size_t length)
{
	return VERB_ERRNO("ibv_memcpy_to_dm", check_copy(dm, offset, host_addr, length)
						      ?: OPERATE(dm->context, copy_to_dm, dm,
								 offset, host_addr, length));
}

static int verb_memcpy_from_dm(void *host_addr, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	return VERB_ERRNO("ibv_memcpy_from_dm", check_copy(dm, offset, host_addr, length)
							?: OPERATE(dm->context, copy_from_dm, dm,
								   offset, host_addr, length));
}

static struct anyverbs_dm *dm_new(struct ibv_context *context)
{
	struct anyverbs_dm *dm = object_new(context, KIND_DM, sizeof(struct object), sizeof(*dm),
					    to_context(context)->ops->dm_size);

	if (!dm)
		return NULL;
	dm->ibv.context = context;
	dm->ibv.memcpy_to_dm = verb_memcpy_to_dm;
	dm->ibv.memcpy_from_dm = verb_memcpy_from_dm;
	dm->ibv.comp_mask = IBV_DM_MASK_HANDLE;
	return dm;
}

static int check_alloc_dm(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr)
{
	static const char key[] = "maximum available device memory";
	int error = context_check(context);
	uint64_t size;

	if (error)
		return error;
	if (!to_context(context)->ops->alloc_dm)
		return fail_unsupported(context, "device memory");
	if (!attr)
		return fail_null("attr");
	TRACE("length=%zu, log_align_req=%u", attr->length, attr->log_align_req);
	if (!attr->length)
		return fail(EINVAL, "length is 0");
	size = to_context(context)->limits.max_dm_size;
	return check_comp_mask(attr->comp_mask, 0) ?: feature_check(context, key, size, "device memory") ?: limit_check(context, key, "length", attr->length, size);
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr)
{
	int error = check_alloc_dm(context, attr);
	struct anyverbs_dm *dm;

	if (error)
		return error_pointer(error);
	dm = dm_new(context);
	if (!dm)
		return error_pointer(-ENOMEM);
	dm->length = attr->length;
	return object_finish(dm, OPERATE(context, alloc_dm, &dm->ibv, attr));
}

static struct ibv_dm *verb_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	return VERB_POINTER("ibv_alloc_dm", alloc_dm(context, attr));
}

static struct ibv_dm *import_dm(struct ibv_context *context, uint32_t handle)
{
	int error = context_check(context);
	struct anyverbs_dm *dm;

	if (error)
		return error_pointer(error);
	dm = dm_new(context);
	if (!dm)
		return error_pointer(-ENOMEM);
	dm->ibv.handle = handle;
	return object_finish(dm, OPERATE(context, import_dm, &dm->ibv));
}

struct ibv_dm *own_ibv_import_dm(struct ibv_context *context, uint32_t dm_handle)
{
	return VERB_POINTER("ibv_import_dm", import_dm(context, dm_handle));
}

int dm_release(void *public)
{
	struct ibv_dm *dm = public;

	return OPERATE(dm->context, free_dm, dm);
}

static int verb_free_dm(struct ibv_dm *dm)
{
	return VERB_ERRNO("ibv_free_dm", object_destroy(dm, KIND_DM, "dm"));
}

void own_ibv_unimport_dm(struct ibv_dm *dm)
{
	VERB_NEGATIVE("ibv_unimport_dm", object_abandon(dm, KIND_DM, "dm", true));
}

int own_ibv_dm_export_dmabuf_fd(struct ibv_dm *dm)
{
	return VERB_MINUS_ONE("ibv_dm_export_dmabuf_fd",
			      object_check(dm, KIND_DM, "dm")
				      ?: OPERATE(dm->context, export_dm, dm));
}

/* Programs allocate buffers on any device, so one with no preference gets whole, plain pages. */
int buf_map_plain_pages(struct ibv_buf *buf)
{
	buf->addr =
		mmap(NULL, buf->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return buf->addr == MAP_FAILED ? fail_errno("map %zu bytes", buf->size) : 0;
}

static void *alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **result)
{
	int error = object_check(pd, KIND_PD, "pd");
	struct ibv_buf *buf;

	if (error)
		return error_pointer(error);
	TRACE("size=%zu", size);
	if (!result)
		return error_pointer(fail_null("buf"));
	if (!size)
		return fail_pointer(EINVAL, "size is 0");
	buf = object_new(pd->context, KIND_BUF, sizeof(struct object), sizeof(*buf),
			 ops_of(pd)->buf_size);
	if (!buf)
		return error_pointer(-ENOMEM);
	buf->pd = pd;
	buf->size = size;
	object_use(buf, pd);
	buf = object_finish(buf, (ops_of(pd)->alloc_buf ?: buf_map_plain_pages)(buf));
	if (pointer_error(buf))
		return buf;
	*result = buf;
	return buf->addr;
}

void *own_ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **buf)
{
	return VERB_POINTER("ibv_alloc_buf", alloc_buf(pd, size, buf));
}

int buf_release(void *public)
{
	struct ibv_buf *buf = public;

	if (ops_of(buf)->alloc_buf)
		return OPERATE(buf->pd->context, free_buf, buf);
	munmap(buf->addr, buf->size);
	return 0;
}

void own_ibv_free_buf(struct ibv_buf *buf)
{
	VERB_NEGATIVE("ibv_free_buf", object_abandon(buf, KIND_BUF, "buf", false));
}

int buf_fail_plain(void)
{
	return fail(ENODATA, "buf is ordinary memory, with no descriptor behind it");
}

static int export_buf(struct ibv_buf *buf)
{
	int error = object_check(buf, KIND_BUF, "buf");

	if (error)
		return error;
	if (!ops_of(buf)->export_buf)
		return buf_fail_plain();
	return ops_of(buf)->export_buf(buf);
}

int own_ibv_export_buf_dmabuf_fd(struct ibv_buf *buf)
{
	return VERB_MINUS_ONE("ibv_export_buf_dmabuf_fd", export_buf(buf));
}

void dm_install(struct verbs_context *verbs)
{
	verbs->alloc_dm = verb_alloc_dm;
	verbs->free_dm = verb_free_dm;
	verbs->dm_export_dmabuf_fd = ibv_dm_export_dmabuf_fd;
	verbs->alloc_buf = ibv_alloc_buf;
	verbs->free_buf = ibv_free_buf;
}
