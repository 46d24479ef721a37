-- The CMS's worker, in a process of its own. It stands in for a search index, and prints its work.
local outbox = require("outbox")

local box <close> = assert(outbox.open(assert(os.getenv("CMS_DATA")) .. "/outbox.db"))

assert(box:subscribe("search-index", "entry:*", function(event)
  local change = event.payload
  local data = outbox.encode(change.data or outbox.null)
  assert(
    io.stdout:write(("%s %s/%s %s\n"):format(change.action, change.collection, change.id, data))
  )
  return io.stdout:flush()
end))

assert(box:run({ stop_on_signal = true }))
