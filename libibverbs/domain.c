/* SPDX-License-Identifier: BSD-2-Clause */
/* Protection, parent, thread and XRC domains. */
#include <fcntl.h>

#include "libibverbs/core.h"

static struct ibv_pd *pd_new(struct ibv_context *context)
{
	struct anyverbs_pd *pd = object_new(context, KIND_PD, sizeof(struct object), sizeof(*pd),
					    to_context(context)->ops->pd_size);

	if (!pd)
		return NULL;
	pd->ibv.context = context;
	pd->real = &pd->ibv;
	return &pd->ibv;
}

/* With @handle, imports one. */
static struct ibv_pd *alloc_pd(struct ibv_context *context, const uint32_t *handle)
{
	int error = context_check(context);
	struct ibv_pd *pd;

	if (error)
		return error_pointer(error);
	TRACE("device=%s", context->device->name);
	pd = pd_new(context);
	if (!pd)
		return error_pointer(-ENOMEM);
	if (!handle)
		return object_finish(pd, OPERATE(context, alloc_pd, pd));
	pd->handle = *handle;
	return object_finish(pd, OPERATE(context, import_pd, pd));
}

struct ibv_pd *own_ibv_alloc_pd(struct ibv_context *context)
{
	return VERB_POINTER("ibv_alloc_pd", alloc_pd(context, NULL));
}

struct ibv_pd *own_ibv_import_pd(struct ibv_context *context, uint32_t pd_handle)
{
	return VERB_POINTER("ibv_import_pd", alloc_pd(context, &pd_handle));
}

int pd_release(void *public)
{
	struct ibv_pd *pd = public;

	return anyverbs_real_pd(pd) == pd ? OPERATE(pd->context, dealloc_pd, pd) : 0;
}

int own_ibv_dealloc_pd(struct ibv_pd *pd)
{
	return VERB_ERRNO("ibv_dealloc_pd", object_destroy(pd, KIND_PD, "pd"));
}

void own_ibv_unimport_pd(struct ibv_pd *pd)
{
	VERB_NEGATIVE("ibv_unimport_pd", object_abandon(pd, KIND_PD, "pd", true));
}

static int check_parent_domain(struct ibv_context *context,
			       const struct ibv_parent_domain_init_attr *attr)
{
	int error = context_check(context);

	if (error)
		return error;
	if (!attr)
		return fail_null("attr");
	error = check_comp_mask(attr->comp_mask,
				IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
					IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT |
					IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC)
			?: object_check_in(context, attr->pd, KIND_PD, "pd");
	if (!error && attr->td)
		error = object_check_in(context, attr->td, KIND_TD, "td");
	if (!error && attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS &&
	    (!attr->alloc || !attr->free))
		return fail(EINVAL,
			    "IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS needs both alloc and free");
	return error;
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  const struct ibv_parent_domain_init_attr *attr)
{
	int error = check_parent_domain(context, attr);
	struct anyverbs_pd *domain;

	if (error)
		return error_pointer(error);
	domain = (struct anyverbs_pd *)pd_new(context);
	if (!domain)
		return error_pointer(-ENOMEM);
	domain->ibv.handle = attr->pd->handle;
	domain->real = anyverbs_real_pd(attr->pd);
	domain->parent.pd = attr->pd;
	domain->parent.td = attr->td;
	domain->parent.comp_mask = attr->comp_mask;
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
		domain->parent.alloc = attr->alloc;
		domain->parent.free = attr->free;
	}
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
		domain->parent.pd_context = attr->pd_context;
	object_use(domain, attr->pd);
	object_use(domain, attr->td);
	return object_finish(domain, 0);
}

static struct ibv_pd *verb_alloc_parent_domain(struct ibv_context *context,
					       struct ibv_parent_domain_init_attr *attr)
{
	return VERB_POINTER("ibv_alloc_parent_domain", alloc_parent_domain(context, attr));
}

static struct ibv_td *alloc_td(struct ibv_context *context, const struct ibv_td_init_attr *attr)
{
	int error = context_check(context)
			    ?: attr ? check_comp_mask(attr->comp_mask, 0)
				    : fail_null("init_attr");
	struct ibv_td *td;

	if (error)
		return error_pointer(error);
	td = object_new(context, KIND_TD, sizeof(struct object), sizeof(*td), 0);
	if (!td)
		return error_pointer(-ENOMEM);
	td->context = context;
	return object_finish(td, 0);
}

static struct ibv_td *verb_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	return VERB_POINTER("ibv_alloc_td", alloc_td(context, attr));
}

static int verb_dealloc_td(struct ibv_td *td)
{
	return VERB_ERRNO("ibv_dealloc_td", object_destroy(td, KIND_TD, "td"));
}

static int check_xrcd(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr)
{
	const uint32_t both = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
	int error = context_check(context) ?: xrc_check(context);

	if (error)
		return error;
	if (!attr)
		return fail_null("xrcd_init_attr");
	if (attr->comp_mask != both)
		return fail(EINVAL,
			    "comp_mask is %#x, but must be IBV_XRCD_INIT_ATTR_FD | "
			    "IBV_XRCD_INIT_ATTR_OFLAGS",
			    attr->comp_mask);
	TRACE("device=%s, fd=%d, oflags=%#o", context->device->name, attr->fd, attr->oflags);
	if (attr->fd != -1 && fcntl(attr->fd, F_GETFD) < 0)
		return fail(EBADF, "fd is %d, which is neither an open descriptor nor -1",
			    attr->fd);
	return 0;
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context,
				  const struct ibv_xrcd_init_attr *attr)
{
	int error = check_xrcd(context, attr);
	struct ibv_xrcd *xrcd;

	if (error)
		return error_pointer(error);
	xrcd = object_new(context, KIND_XRCD, sizeof(struct object), sizeof(struct anyverbs_xrcd),
			  to_context(context)->ops->xrcd_size);
	if (!xrcd)
		return error_pointer(-ENOMEM);
	xrcd->context = context;
	return object_finish(xrcd, OPERATE(context, open_xrcd, xrcd, attr->fd, attr->oflags));
}

static struct ibv_xrcd *verb_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	return VERB_POINTER("ibv_open_xrcd", open_xrcd(context, attr));
}

int xrcd_release(void *public)
{
	struct ibv_xrcd *xrcd = public;

	return OPERATE(xrcd->context, close_xrcd, xrcd);
}

static int verb_close_xrcd(struct ibv_xrcd *xrcd)
{
	return VERB_ERRNO("ibv_close_xrcd", object_destroy(xrcd, KIND_XRCD, "xrcd"));
}

void domain_install(struct verbs_context *verbs)
{
	verbs->alloc_parent_domain = verb_alloc_parent_domain;
	verbs->alloc_td = verb_alloc_td;
	verbs->dealloc_td = verb_dealloc_td;
	verbs->open_xrcd = verb_open_xrcd;
	verbs->close_xrcd = verb_close_xrcd;
}
