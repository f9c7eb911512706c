/* The checks of the settings that hold text. Each is a setting_check. */
#ifndef CONFIG_CHECKS_H
#define CONFIG_CHECKS_H

#include "config/setting_lookup.h"

/* Gives "127.0.0.1:8151" or "[::1]:8151": always numeric, always with a port. */
setting_check check_listen;
setting_check check_origin;
setting_check check_host;
/* Gives "http://host:port". */
setting_check check_peer;
setting_check check_lend_address;
setting_check check_pci;
setting_check check_readable;
setting_check check_model_name;
setting_check check_projector;
/* Takes an absolute PATH or PATH:SCALE, and gives "SCALE PATH". */
setting_check check_adapter;
setting_check check_url_path;
setting_check check_variable;
setting_check check_json_object;
/* These give what \n, \t and \\ stand for. Any other backslash stays. */
setting_check check_prompt_text;
setting_check check_stop;

/* Of an address that check_listen gave. */
bool listen_is_loopback(const char *address);

#endif
