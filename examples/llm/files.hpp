// Text and JSON files.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace llm {

// Without a byte order mark, and with LF for CRLF, so that the editor which saved it changes no token.
std::string read_text(const std::string& path);

// The file must hold an object.
nlohmann::json read_json(const std::string& path);

}  // namespace llm
