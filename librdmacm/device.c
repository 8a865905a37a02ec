/* SPDX-License-Identifier: BSD-2-Clause */
/* The devices that ids are bound to. Each is opened by itself, so a bad one hides no other. */
#include <fcntl.h>

#include "librdmacm/cm.h"

/* Apart from the main lock, because verbs are called under this one. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list devices = LIST_INIT(devices);
static unsigned int backends_present;

/* A child opens devices for itself. Its inherited ids still point to the parent's. */
static void devices_after_fork(void)
{
	pthread_mutex_init(&lock, NULL);
	list_remove(&devices);
	backends_present = 0;
}

static __attribute__((constructor)) void devices_register_atfork(void)
{
	pthread_atfork(NULL, NULL, devices_after_fork);
}

/* Verbs have cancellation points. */
static int lock_devices(void)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&lock);
	return cancel_state;
}

static void unlock_devices(int cancel_state)
{
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancel_state, NULL);
}

/* NULL for a device that no back end can connect, such as a third party's software device. */
static const struct cm_backend *backend_of(struct ibv_device *device)
{
	const struct cm_backend *backend;

	for_each_backend(backend, CM_ALL_BACKENDS)
		if (backend->owns_device(device))
			break;
	return backend;
}

struct device_key {
	const struct cm_backend *backend;
	int index;
	__be64 guid;
	const char *name; /* or NULL for any */
};

static struct device_key key_of(struct ibv_device *device)
{
	return (struct device_key){
		.backend = backend_of(device),
		.index = anyverbs_device_is_software(device) ? -1 : ibv_get_device_index(device),
		.guid = ibv_get_device_guid(device),
		.name = ibv_get_device_name(device),
	};
}

static bool key_matches(const struct device_key *key, const struct device_key *wanted)
{
	if (key->backend != wanted->backend)
		return false;
	/* Devices can share a GUID, and one that comes back keeps its GUID but not its index. */
	if (key->index >= 0 && wanted->index >= 0)
		return key->index == wanted->index;
	return key->guid == wanted->guid && (!wanted->name || !strcmp(key->name, wanted->name));
}

static struct cm_device *find_open(const struct device_key *wanted)
{
	struct cm_device *device;

	list_for_each(device, &devices, node) {
		struct device_key key = { device->backend, device->index, device->guid,
					  ibv_get_device_name(device->context->device) };

		if (!device->removed && key_matches(&key, wanted))
			break;
	}
	return device;
}

static int open_device(struct ibv_device *listed, struct cm_device **result)
{
	struct device_key key = key_of(listed);
	struct ibv_device_attr limits;
	struct ibv_context *context;
	struct cm_device *device;
	int error;

	*result = find_open(&key);
	if (*result)
		return 0;
	context = ibv_open_device(listed);
	if (!context)
		return -errno;
	error = -ibv_query_device(context, &limits);
	device = error ? NULL : malloc(sizeof(*device));
	if (!device) {
		ibv_close_device(context);
		return error ?: -ENOMEM;
	}
	*device = (struct cm_device){
		.backend = key.backend,
		.context = context,
		.guid = key.guid,
		.index = key.index,
		.port_count = limits.phys_port_cnt,
		.max_responder_resources = min(limits.max_qp_rd_atom, UINT8_MAX),
		.max_initiator_depth = min(limits.max_qp_init_rd_atom, UINT8_MAX),
	};
	list_append(&devices, &device->node);
	*result = device;
	return 0;
}

int cm_device_open(struct ibv_device *listed, struct cm_device **device)
{
	int cancel_state = lock_devices();
	int error = open_device(listed, device);

	unlock_devices(cancel_state);
	return error;
}

static int open_matching(const struct device_key *wanted, struct cm_device **device)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	int error = -ENODEV;

	if (!list)
		return -errno;
	for (size_t i = 0; list[i] && error; i++) {
		struct device_key key = key_of(list[i]);

		if (key_matches(&key, wanted))
			error = open_device(list[i], device);
	}
	ibv_free_device_list(list);
	return error;
}

int cm_device_find(const struct cm_backend *backend, int index, __be64 guid,
		   struct cm_device **device)
{
	const struct device_key wanted = { backend, index, guid, NULL };
	int cancel_state = lock_devices(), error;

	*device = find_open(&wanted);
	error = *device ? 0 : open_matching(&wanted, device);
	unlock_devices(cancel_state);
	return error;
}

int cm_device_attach(struct cm_id *id, struct cm_device *device, uint8_t port)
{
	int cancel_state, error = 0;

	id->public.port_num = port;
	if (id->device == device)
		return 0;
	cancel_state = lock_devices();
	if (!device->pd)
		device->pd = ibv_alloc_pd(device->context);
	if (device->pd) {
		id->device = device;
		id->public.verbs = device->context;
		id->public.pd = device->pd;
	} else {
		error = -errno;
	}
	unlock_devices(cancel_state);
	return error;
}

int cm_device_xrcd(struct cm_device *device, struct ibv_xrcd **xrcd)
{
	struct ibv_xrcd_init_attr attributes = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};
	int cancel_state = lock_devices(), error;

	if (!device->xrcd)
		device->xrcd = ibv_open_xrcd(device->context, &attributes);
	*xrcd = device->xrcd;
	error = *xrcd ? 0 : -errno;
	unlock_devices(cancel_state);
	return error;
}

static void fail_with_problem(const struct anyverbs_problem *problem, void *unused)
{
	cm_fail(ENODEV, "there is no usable RDMA device: %s", problem->reason);
}

/* No back end owns any device of @list, which may be NULL. */
static int fail_no_device(struct ibv_device **list)
{
	if (anyverbs_list_problems(fail_with_problem, NULL) > 0)
		return -ENODEV;
	if (!list || !list[0])
		return cm_fail(ENODEV, "there is no RDMA device; ANYVERBS_SOFT=on provides soft0");
	return cm_fail(
		ENODEV,
		"there is no usable RDMA device: %s is a software device of the provider %s, "
		"which has no connection manager",
		ibv_get_device_name(list[0]), anyverbs_device_provider(list[0]));
}

static unsigned int backends_of(struct ibv_device **list)
{
	unsigned int backends = 0;

	for (; list && *list; list++) {
		const struct cm_backend *backend = backend_of(*list);

		if (backend)
			backends |= cm_backend_bit(backend);
	}
	return backends;
}

int cm_devices_present(unsigned int *backends)
{
	int cancel_state = lock_devices(), error = 0;

	if (!backends_present) {
		struct ibv_device **list = ibv_get_device_list(NULL);

		backends_present = backends_of(list);
		if (!list && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
			error = cm_fail_verb(errno);
		else if (!backends_present)
			error = fail_no_device(list);
		if (list)
			ibv_free_device_list(list);
	}
	*backends = backends_present;
	unlock_devices(cancel_state);
	if (!error)
		cm_register_atfork();
	return error;
}

static int open_listed(struct ibv_device **list, int listed, struct ibv_context ***result)
{
	struct ibv_context **contexts = calloc(listed + 1, sizeof(*contexts));
	int count = 0;

	if (!contexts)
		return cm_fail_action(-ENOMEM, "allocate the list");
	for (; *list; list++) {
		struct cm_device *device = NULL;

		if (backend_of(*list) && !cm_device_open(*list, &device) && device)
			contexts[count++] = device->context;
	}
	if (!count) {
		free(contexts);
		return cm_fail_verb(ENODEV);
	}
	*result = contexts;
	return count;
}

int cm_devices_open_all(struct ibv_context ***contexts)
{
	int listed, result;
	struct ibv_device **list = ibv_get_device_list(&listed);

	if (!list)
		return cm_fail_verb(errno);
	result = backends_of(list) ? open_listed(list, listed, contexts) : fail_no_device(list);
	ibv_free_device_list(list);
	return result;
}

struct ibv_context **rdma_get_devices(int *num_devices)
{
	struct ibv_context **contexts = NULL;
	int count;

	cm_enter(__func__);
	count = cm_devices_open_all(&contexts);
	if (num_devices)
		*num_devices = max(count, 0);
	return cm_result(min(count, 0)) ? NULL : contexts;
}

void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}
