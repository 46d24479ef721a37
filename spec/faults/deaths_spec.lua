local support = require("spec.support")

local WORKER = [[
  local box = open({ lease_ms = 300, retry = { attempts = 2, base_ms = 1 } })
  assert(box:subscribe("all", "*", function(event)
    if event.payload.n == 700 and (ALWAYS or not uv.fs_stat(dir .. "/died")) then
      note("died")
      die()
    end
  end))
  while box:pending_count() > 0 do assert(box:run({ idle_exit_ms = 20 })) end
]]

-- Starts workers until one ends well, and returns the place.
local function work_off(always)
  local place = support.place()
  local box = place:open()
  support.emit_many(box, 1000)
  assert(box:close())
  for _ = 1, 10 do
    if place:start(WORKER:gsub("ALWAYS", tostring(always)), nil):wait() == 0 then
      return place
    end
  end
  error("workers go on dying")
end

local function totals(place)
  local sql = "SELECT group_concat(line, ', ') AS text FROM (SELECT count(*) || ' ' || status"
    .. " || ' after ' || attempts AS line FROM svelty_outbox GROUP BY status, attempts)"
  return place.store.query(place.url, sql)[1].text
end

describe("a worker that dies amid a backlog", function()
  it("once, does not make the next one commit each delivery apart", function()
    local place = work_off(false)
    assert.equal("1000 delivered after 0", totals(place))
    local state = place.store.query(place.url, "SELECT serial FROM svelty_outbox_state")[1]
    assert.is_true(state.serial < 200, state.serial .. " commits")
  end)

  it("of one event each time, makes a dead letter of that event alone", function()
    assert.equal("999 delivered after 0, 1 failed after 2", totals(work_off(true)))
  end)
end)
