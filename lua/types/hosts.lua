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

--- A thread with a Lua state of its own. Collecting it stops it.
---@class outbox.core.Poller
local Poller = {}

---@return true?, string?, outbox.Code?
function Poller:start() end

function Poller:stop() end

--- Loads outbox.poller in a new Lua state. The poller must be stopped before this box is freed.
---@param path string
---@param cpath string
---@param settings string
---@return outbox.core.Poller? poller
---@return string served or why it failed
function Box:new_poller(path, cpath, settings) end
