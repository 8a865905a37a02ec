/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The lent devices' part of sysfs and /dev/infiniband. A borrower gets contents and never a
 * descriptor, since ".." from a folder's descriptor leads to all of the host's files. It sees only
 * what anyone may read, and no link but the one to the device's bus address.
 */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "lend.h"

/* Where a path has got to, which decides what can be seen there. */
enum place {
	PLACE_HIDDEN,
	PLACE_CLASS,	  /* class/infiniband */
	PLACE_VERBS,	  /* class/infiniband_verbs */
	PLACE_DEVICE,	  /* an entry of either */
	PLACE_ATTRIBUTES, /* a folder below that */
	PLACE_BUS,	  /* its "device", below which other functions' folders are */
	PLACE_NET,	  /* device/net */
	PLACE_INTERFACE,  /* device/net/NAME */
	PLACE_FILE,
};

/* For a request about nodes; NULL if they cannot be listed. */
static const struct lend_list *list;

static bool is_lent_node(const char *name)
{
	for (uint32_t i = 0; list && i < list->count; i++)
		if (!strcmp(list->devices[i].dev_name, name))
			return true;
	return false;
}

static enum place place_of_folder(enum place parent, const char *name)
{
	switch (parent) {
	case PLACE_CLASS:
		return device_is_lent(name) ? PLACE_DEVICE : PLACE_HIDDEN;
	case PLACE_VERBS:
		return is_lent_node(name) ? PLACE_DEVICE : PLACE_HIDDEN;
	case PLACE_DEVICE:
		return strcmp(name, "device") ? PLACE_ATTRIBUTES : PLACE_BUS;
	case PLACE_ATTRIBUTES:
		return PLACE_ATTRIBUTES;
	case PLACE_BUS:
		return strcmp(name, "net") ? PLACE_HIDDEN : PLACE_NET;
	case PLACE_NET:
		return PLACE_INTERFACE;
	default:
		return PLACE_HIDDEN;
	}
}

static enum place place_of(int folder, enum place parent, const char *name)
{
	bool follow = parent == PLACE_CLASS || parent == PLACE_VERBS ||
		      (parent == PLACE_DEVICE && !strcmp(name, "device"));
	struct stat status;

	if (!strcmp(name, ".") || !strcmp(name, "..") ||
	    fstatat(folder, name, &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) ||
	    !(status.st_mode & S_IROTH))
		return PLACE_HIDDEN;
	if (S_ISDIR(status.st_mode))
		return place_of_folder(parent, name);
	return S_ISREG(status.st_mode) ? PLACE_FILE : PLACE_HIDDEN;
}

static int add_entry(struct lend_file *file, unsigned char type, const char *name)
{
	size_t size = strlen(name) + 1;

	if (file->size + 1 + size >= sizeof(file->data))
		return -EOVERFLOW;
	file->data[file->size] = type;
	memcpy(&file->data[file->size + 1], name, size);
	file->size += 1 + size;
	return 0;
}

/* Closes @fd. */
static int read_folder(int fd, enum place place, struct lend_file *file)
{
	DIR *folder = fdopendir(fd);
	struct dirent *entry;
	int error = 0;

	if (!folder) {
		close_nocancel(fd);
		return -errno;
	}
	file->mode = S_IFDIR | 0755;
	while (!error && (entry = readdir(folder))) {
		enum place inner = place_of(fd, place, entry->d_name);

		if (inner != PLACE_HIDDEN)
			error = add_entry(file, inner == PLACE_FILE ? DT_REG : DT_DIR,
					  entry->d_name);
	}
	closedir(folder);
	return error;
}

/* Closes @fd. */
static int read_attribute(int fd, struct lend_file *file)
{
	ssize_t length = read(fd, file->data, sizeof(file->data) - 1);

	file->mode = S_IFREG | 0444;
	file->read_error = length < 0 ? errno : 0;
	file->size = max(length, 0);
	close(fd);
	return 0;
}

static int read_sysfs(const char *class, enum place place, char *path, struct lend_file *file)
{
	const char *root = getenv("SYSFS_PATH");
	char start[PATH_MAX], *rest;
	int fd;

	snprintf(start, sizeof(start), "%s%s", root && *root ? root : "/sys",
		 class + strlen("/sys"));
	fd = open(start, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	for (char *name = strtok_r(path, "/", &rest); fd >= 0 && name;
	     name = strtok_r(NULL, "/", &rest)) {
		int folder = fd;

		place = place_of(folder, place, name);
		errno = ENOENT;
		fd = place == PLACE_HIDDEN ? -1 : openat(folder, name, O_RDONLY | O_CLOEXEC);
		close_nocancel(folder);
	}
	if (fd < 0)
		return -errno;
	return place == PLACE_FILE ? read_attribute(fd, file) : read_folder(fd, place, file);
}

/* Programs look for the node before they trust a device. Only its name is shown. */
static int read_nodes(const char *path, struct lend_file *file)
{
	int error = 0;

	path += strspn(path, "/");
	if (*path) {
		file->mode = S_IFCHR | 0666;
		file->read_error = ENXIO;
		return is_lent_node(path) ? 0 : -ENOENT;
	}
	file->mode = S_IFDIR | 0755;
	for (uint32_t i = 0; !error && list && i < list->count; i++)
		if (list->devices[i].dev_name[0])
			error = add_entry(file, DT_CHR, list->devices[i].dev_name);
	return error;
}

void answer_read(int connection, const struct lend_request *request)
{
	static struct lend_file file;
	char path[sizeof(request->name)];
	int error = -ENOENT;

	memcpy(path, request->name, sizeof(path));
	file.read_error = 0;
	file.size = 0;
	list = path_below(path, LEND_CLASS_FOLDER) ? NULL : devices_list();
	if (path_below(path, LEND_CLASS_FOLDER))
		error = read_sysfs(LEND_CLASS_FOLDER, PLACE_CLASS, path + strlen(LEND_CLASS_FOLDER),
				   &file);
	else if (path_below(path, LEND_VERBS_FOLDER))
		error = read_sysfs(LEND_VERBS_FOLDER, PLACE_VERBS, path + strlen(LEND_VERBS_FOLDER),
				   &file);
	else if (path_below(path, LEND_NODE_FOLDER))
		error = read_nodes(path + strlen(LEND_NODE_FOLDER), &file);
	if (error)
		lend_refuse(connection, -error, "the lender cannot show that path: %s",
			    strerror(-error));
	else
		lend_answer(connection, &file, offsetof(struct lend_file, data) + file.size, -1);
}
