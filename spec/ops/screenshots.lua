-- Plays an hour of a made-up site on a moved clock, and photographs its dashboard for the docs.
local outbox = require("outbox")
local support = require("spec.support")

local _ <close> = setmetatable({}, { __close = support.clean_up })
local place = support.place()
local box = place:open({ sync = "normal", retry = { attempts = 3, base_ms = 30000 } })
local minute = 0
support.advance(box, 50000 - box:stats().now % 60000 - 60 * 60000)

assert(box:subscribe("search-index", "entry:*", function() end))
assert(box:subscribe("cdn-purge", { "entry:update", "entry:delete" }, function(event)
  local is_down = minute >= 31 and minute <= 33 and event.attempt == 1
  return not is_down, "the CDN's API answered 503"
end))
assert(box:subscribe("receipts", "order:paid", function(event)
  if minute >= 52 and event.payload.number % 450 == 0 then
    return nil, "mailbox is full: 452 4.2.2 try again later"
  elseif minute >= 56 and event.payload.number % 333 == 0 then
    error(outbox.permanent("the order has no billing address"))
  end
end))
assert(box:subscribe("warehouse-sync", "order:*", function() end))

local TYPES = { "entry:create", "entry:update", "entry:update", "entry:delete", "order:paid" }
local number = 10000
math.randomseed(7)
while minute < 60 do
  minute = minute + 1
  support.advance(box, 60000)
  if minute == 17 or minute == 27 then
    assert(box[minute == 17 and "pause" or "resume"](box, "search-index"))
  elseif minute == 44 then
    assert(box:pause("warehouse-sync"))
  end
  for _ = 1, math.floor(900 + 260 * math.sin(minute / 7) + math.random(160)) do
    local event_type = TYPES[math.random(#TYPES)]
    number = number + 1
    box:emit(event_type, event_type:match("%a+"), number, { number = number, currency = "EUR" })
  end
  assert(box:process_batch(minute >= 27 and 3600 or 100000))
end

local dashboard = outbox.dashboard(box, {
  authorize = function()
    return true
  end,
})

local function photograph(query, path, is_dark)
  local page = place.dir .. "/page.html"
  support.write_file(page, dashboard({ method = "GET", query = query }).body)
  local command = require("spec.ops.browser").flags()
  table.insert(command, 1, "chromium")
  table.insert(command, "--blink-settings=preferredColorScheme=" .. (is_dark and 0 or 1))
  for flag in ("--window-size=1280,1112 --hide-scrollbars --screenshot=" .. path):gmatch("%S+") do
    table.insert(command, flag)
  end
  table.insert(command, "file://" .. page)
  support.spawn(command):succeed()
end

photograph("", "docs/dashboard.png", false)
photograph("", "docs/dashboard-dark.png", true)
