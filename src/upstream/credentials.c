#include "upstream/credentials.h"
#include "base/random.h"
#include "base/text.h"
#include "os/log.h"

#include <stdlib.h>
#include <string.h>

#define TOKEN_MAX_BYTES 16384

/* One reading of the files. Only the first of the most severe errors is reported. */
struct load {
    struct credentials *credentials;
    const char *path;
    struct watcher *watcher;
    struct error last_error;
    enum credentials_fault fault;
};

struct credentials *credentials_new(void)
{
    struct credentials *credentials = calloc(1, sizeof *credentials);
    if (credentials && (credentials->tls = tls_new()))
        return credentials;
    free(credentials);
    return NULL;
}

void credentials_free(struct credentials *credentials)
{
    if (!credentials)
        return;
    kubeconfig_free(credentials->kubeconfig);
    tls_free(credentials->tls);
    buffer_clear(&credentials->token);
    free(credentials);
}

static void note(struct load *load, enum credentials_fault fault, const struct error *error)
{
    if (fault <= load->fault)
        return;
    load->last_error = *error;
    load->fault = fault;
}

/* Returns false if what we have should be kept. */
static bool read_file(struct load *load, const char *path, struct buffer *out)
{
    struct error error;
    enum file_result result = watcher_read(load->watcher, path, CONFIG_MAX_BYTES, out, &error);
    if (result != FILE_READ)
        note(load, result == FILE_FAILED ? CREDENTIALS_UNREADABLE : CREDENTIALS_ABSENT, &error);
    return result != FILE_FAILED;
}

static bool read_material(struct load *load, const struct material *material, struct buffer *out)
{
    if (!material->path)
        return buffer_add(out, material->data.data, material->data.length);
    if (!read_file(load, material->path, out))
        return false;
    if (!out->data || out->length)
        return true;
    struct error error; /* it may be in the middle of being rewritten */
    error_set(&error, "%s: the file is empty", material->path);
    note(load, CREDENTIALS_MALFORMED, &error);
    return false;
}

static void note_malformed(struct load *load, const struct material *material, struct error *error)
{
    error_wrap(error, "%s", material->path ? material->path : load->path);
    note(load, CREDENTIALS_MALFORMED, error);
}

static void load_kubeconfig(struct load *load)
{
    struct buffer text = {0};
    struct error error;
    if (!read_file(load, load->path, &text))
        return;
    struct kubeconfig *kubeconfig =
        text.data ? kubeconfig_new(load->path, text.data, text.length, &error) : NULL;
    if (text.data && !kubeconfig) {
        note(load, CREDENTIALS_MALFORMED, &error);
    } else {
        kubeconfig_free(load->credentials->kubeconfig);
        load->credentials->kubeconfig = kubeconfig;
    }
    buffer_clear(&text);
}

static uint64_t hash_buffer(uint64_t seed, const struct buffer *buffer)
{
    return hash_bytes(seed, buffer->data, buffer->length);
}

static void load_ca(struct load *load, const struct material *ca)
{
    struct credentials *credentials = load->credentials;
    struct buffer pem = {0};
    struct error error;
    if (read_material(load, ca, &pem) && hash_buffer(0, &pem) != credentials->ca_hash) {
        if (tls_set_authorities(credentials->tls, &pem, &error))
            credentials->ca_hash = hash_buffer(0, &pem);
        else
            note_malformed(load, ca, &error);
    }
    buffer_clear(&pem);
}

static void load_certificate(struct load *load, const struct kubeconfig *kubeconfig)
{
    struct credentials *credentials = load->credentials;
    const struct material *certificate = &kubeconfig->certificate, *key = &kubeconfig->key;
    struct buffer certificate_pem = {0}, own_key_pem = {0};
    struct error error;
    /* kubelet keeps both in one file, and two reads of it could straddle a rotation. */
    bool together = certificate->path && key->path && strcmp(certificate->path, key->path) == 0;
    const struct buffer *key_pem = together ? &certificate_pem : &own_key_pem;
    if (read_material(load, certificate, &certificate_pem) &&
        (together || read_material(load, key, &own_key_pem))) {
        uint64_t hash = hash_buffer(hash_buffer(0, &certificate_pem), key_pem);
        if (hash == credentials->identity_hash ||
            tls_set_identity(credentials->tls, &certificate_pem, key_pem, &error))
            credentials->identity_hash = hash;
        else
            note_malformed(load, certificate, &error);
    }
    buffer_clear(&certificate_pem);
    buffer_clear(&own_key_pem);
}

static bool is_valid_token(const char *token)
{
    size_t length = 0;
    while (token[length] > ' ' && token[length] <= '~')
        length++;
    return !token[length] && length <= TOKEN_MAX_BYTES;
}

static void load_token(struct load *load, const struct material *material)
{
    struct buffer text = {0}, token = {0};
    struct error error;
    if (read_material(load, material, &text)) {
        bool marked = text.length >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0;
        const char *trimmed = text.data ? text_trim(text.data + (marked ? 3 : 0)) : "";
        if (!is_valid_token(trimmed)) {
            error_set(&error, "the token is not one word of ASCII, of at most %d bytes",
                      TOKEN_MAX_BYTES);
            note_malformed(load, material, &error);
        } else if (buffer_printf(&token, "%s", trimmed)) {
            buffer_assign(&load->credentials->token, &token);
        }
    }
    buffer_clear(&token);
    buffer_clear(&text);
}

static void note_missing(struct load *load, const struct kubeconfig *kubeconfig)
{
    struct error error;
    if (kubeconfig->unsupported)
        error_set(&error,
                  "%s: its user needs `%s`, which apilb does not support; give it a client "
                  "certificate or a token, or set `discovery: off`",
                  load->path, kubeconfig->unsupported);
    else if (!tls_has_authorities(load->credentials->tls))
        error_set(&error, "%s has no CA, so no server can be verified; see `ca-file`", load->path);
    else if (!credentials_are_complete(load->credentials))
        error_set(&error, "%s has no client certificate and no token", load->path);
    else
        return;
    note(load, kubeconfig->unsupported ? CREDENTIALS_UNSUPPORTED : CREDENTIALS_ABSENT, &error);
}

bool credentials_refresh(struct credentials *credentials, const struct config *config,
                         struct watcher *watcher)
{
    static const struct kubeconfig none;
    struct load load = {.credentials = credentials, .path = config->kubeconfig, .watcher = watcher};
    load_kubeconfig(&load);
    const struct kubeconfig *kubeconfig = credentials->kubeconfig ? credentials->kubeconfig : &none;
    load_ca(&load, config->ca_file ? &(struct material){.path = config->ca_file} : &kubeconfig->ca);
    load_certificate(&load, kubeconfig);
    load_token(&load, &kubeconfig->token);
    note_missing(&load, kubeconfig);

    const char *name = kubeconfig->tls_server_name ? kubeconfig->tls_server_name : "";
    uint64_t hash =
        hash_buffer(credentials->ca_hash ^ credentials->identity_hash, &credentials->token);
    hash = hash_bytes(hash, name, strlen(name));
    hash = hash_bytes(hash, kubeconfig->server.name, strlen(kubeconfig->server.name));
    bool changed = hash != credentials->hash, failed = load.last_error.text[0];
    credentials->hash = hash;
    credentials->fault = load.fault;
    bool error_changed = log_error_change(&credentials->last_error,
                                          load.fault > CREDENTIALS_ABSENT ? LOG_WARNING : LOG_INFO,
                                          "credentials", failed ? load.last_error.text : NULL);
    if ((changed || error_changed) && !failed)
        log_info("credentials: loaded from %s", config->kubeconfig);
    return changed;
}

bool credentials_are_complete(const struct credentials *credentials)
{
    return tls_has_authorities(credentials->tls) &&
           (tls_has_identity(credentials->tls) || credentials->token.length);
}
