#include "files/static_pods.h"
#include "base/text.h"
#include "config/config.h"
#include "config/manifest.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>

#define MAX_MANIFESTS 128

/* Returns false if the file may hold a claim that we couldn't see. */
static bool read_manifest(struct static_pods *pods, const char *path, struct watches *watches)
{
    struct buffer text = {0};
    struct error error;
    enum file_result result = watch_read(watches, path, CONFIG_MAX_BYTES, &text, &error);
    if (result == FILE_READ && pods->count < STATIC_PODS_MAX &&
        manifest_apiserver_address(text.data, text.length, &pods->items[pods->count].address))
        text_copy(pods->items[pods->count++].manifest, sizeof pods->items->manifest, path);
    buffer_clear(&text);
    return result != FILE_FAILED;
}

bool static_pods_read(struct static_pods *pods, const char *directory, struct watches *watches)
{
    watch_add(watches, directory);
    DIR *stream = opendir(directory);
    const struct dirent *file;
    bool complete = stream || errno == ENOENT || errno == ENOTDIR;
    memset(pods, 0, sizeof *pods);
    /* kubelet reads every file there, whatever its ending, unless it is hidden. */
    for (int seen = 0; stream && seen < MAX_MANIFESTS && (file = readdir(stream)); seen++)
        if (file->d_name[0] != '.' && file->d_type != DT_DIR)
            complete &= read_manifest(pods, path_join(directory, file->d_name).text, watches);
    if (stream)
        closedir(stream);
    return complete || pods->count;
}

const char *static_pods_find(const struct static_pods *pods, const struct address *address)
{
    for (size_t i = 0; i < pods->count; i++) {
        const struct address *claim = &pods->items[i].address;
        /* Go listens on both families when it is given either wildcard. */
        bool overlaps = address_is_wildcard(claim) || address_equal(claim, address) ||
                        (address_is_wildcard(address) && address->family == claim->family);
        if (claim->port == address->port && overlaps)
            return pods->items[i].manifest;
    }
    return NULL;
}
