--- Where a box keeps its events: its store, and the spools.

---@class outbox.Box
local Box = require("outbox.box")

---@class outbox.About
---@field store "sqlite"|"postgres"|"mariadb"|"mongodb"
---@field file? string
---@field database? string
---@field shares_file boolean with a host's own tables
---@field spool_dir string
---@field format integer
---@field identity integer
---@field head integer the position of the newest stored event

--- Where and how this box stores its events.
---@return outbox.About? about
---@return string? message
---@return outbox.Code? code
function Box:about()
  return self._core:about()
end

---@class outbox.SpoolReport
---@field path string
---@field events integer not stored yet
---@field orphaned boolean its owner is gone
---@field foreign boolean it belongs to another store
---@field problem? string why it cannot be read

--- The spools on this machine, in the directories that this store's boxes use.
---@return outbox.SpoolReport[]? spools
---@return string? message
---@return outbox.Code? code
function Box:spools()
  return self._core:spools()
end
