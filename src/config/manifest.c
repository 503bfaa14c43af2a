#include "config/manifest.h"

#include "base/text.h"
#include "config/config.h"
#include "config/yaml_tree.h"

#include <string.h>

/* A command may be a line for a shell, so its entries are split into words. */
#define WORD_SEPARATORS TEXT_SPACES "\"'\\;="

enum expected {
    EXPECT_FLAG,
    EXPECT_ADDRESS,
    EXPECT_PORT,
};

struct command {
    bool is_apiserver;
    enum expected expected;
    char address[64], port[8];
};

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static void read_word(struct command *command, const char *word)
{
    if (command->expected == EXPECT_ADDRESS)
        text_copy(command->address, sizeof command->address, word);
    else if (command->expected == EXPECT_PORT)
        text_copy(command->port, sizeof command->port, word);
    command->expected = strcmp(word, "--bind-address") == 0  ? EXPECT_ADDRESS
                        : strcmp(word, "--secure-port") == 0 ? EXPECT_PORT
                                                             : EXPECT_FLAG;
}

static void read_words(struct command *command, const struct node *list)
{
    for (size_t i = 0; list->kind == NODE_LIST && i < list->count; i++) {
        bool is_value = false; /* of a flag, and so not a program */
        for (const char *text = list->items[i]->text; *text;) {
            char word[256];
            size_t length = strcspn(text, WORD_SEPARATORS);
            text_copy(word, MIN(length + 1, sizeof word), text);
            if (length)
                read_word(command, word);
            if (!is_value && strcmp(base_name(word), "kube-apiserver") == 0)
                command->is_apiserver = true;
            is_value = text[length] == '=';
            text += length + (text[length] != '\0');
        }
    }
}

static bool is_apiserver_image(const char *image)
{
    const char *tag = text_after(base_name(image), "kube-apiserver");
    return tag && (!*tag || *tag == ':' || *tag == '@');
}

/* Returns false for an address that can't be parsed, such as $(HOST_IP), which is no wildcard. */
static bool read_container(const struct node *container, struct address *address)
{
    const struct node *program = node_get(container, "command");
    struct command command = {
        .is_apiserver = !program->count && is_apiserver_image(node_get(container, "image")->text),
        .address = "0.0.0.0",
    };
    read_words(&command, program);
    read_words(&command, node_get(container, "args"));

    struct error ignored;
    uint16_t port = APISERVER_PORT;
    return command.is_apiserver &&
           (!command.port[0] || port_parse(command.port, &port, &ignored)) &&
           address_from_ip(command.address, port, address);
}

bool manifest_apiserver_address(const char *text, size_t length, struct address *address)
{
    struct error ignored;
    struct tree *tree = tree_new("manifest", text, length, &ignored);
    if (!tree)
        return false;
    const struct node *spec = node_get(tree_root(tree), "spec");
    const struct node *containers = node_get(spec, "containers");
    bool found = false;
    if (strcmp(node_get(tree_root(tree), "kind")->text, "Pod") == 0 &&
        node_is_true(node_get(spec, "hostNetwork")) && containers->kind == NODE_LIST)
        for (size_t i = 0; !found && i < containers->count; i++)
            found = read_container(containers->items[i], address);
    tree_free(tree);
    return found;
}
