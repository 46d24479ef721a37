---@meta
--- What the C module has for hosts' transactions and for polling.

---@class outbox.core.Box
local Box = {}

---@param text string
---@return string
function Box.hex(text) end

--- Completes a SQLite statement with these values as literals, and a closing parenthesis.
---@param start string
---@param ... string|integer
---@return string
function Box.sqlite_values(start, ...) end

---@return "sqlite"|"postgres"|"mariadb"|"mongodb"
function Box:store_name() end
