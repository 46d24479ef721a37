--- The pages. Each returns its heading and its content, or nil, a message and a code.
local filter = require("outbox.filter")
local http = require("outbox.dashboard.http")
local json_text = require("outbox.json_text")
local overview = require("outbox.dashboard.overview")
local tablex = require("pl.tablex")
local templates = require("outbox.dashboard.html").templates

local pages = {}

local PAGE_SIZE = 50
local SCAN = 50000 -- events that one page of a search looks at
local LONGEST_PAYLOAD = 128 << 10

---@alias outbox.PageMaker fun(box: outbox.Box, visit: outbox.Visit): table?, string?, outbox.Code?

---@type outbox.PageMaker
function pages.overview(box, visit)
  local facts, message, code = overview.gather(box, visit.query.range, visit.filter.subscription)
  if not facts then
    return nil, message, code
  end
  return { heading = facts.subscription or "Overview", content = overview.render(facts, visit) }
end

---@param box outbox.Box
---@param visit outbox.Visit
---@param status? string
---@return outbox.Page?, string?, outbox.Code?
local function search(box, visit, status)
  local options = tablex.copy(visit.filter)
  options.status, options.limit, options.scan = status, PAGE_SIZE, SCAN
  options.cursor = http.whole_number(visit.query.cursor)
  return box:list(options)
end

---@type outbox.PageMaker
function pages.events(box, visit)
  local status = tablex.find(filter.STATUSES, visit.query.status) and visit.query.status
  local page, message, code = search(box, visit, status)
  if not page then
    return nil, message, code
  end
  local content = templates.events({ visit = visit, page = page, statuses = filter.STATUSES })
  return { heading = "Events", content = content }
end

---@type outbox.PageMaker
function pages.dead(box, visit)
  local page, message, code = search(box, visit, "dead")
  if not page then
    return nil, message, code
  end
  local rows = overview.add_failures({}, page.events, "dead", visit.filter.subscription)
  local content = templates.dead({ visit = visit, page = page, rows = rows })
  return { heading = "Dead letters", content = content }
end

---@type outbox.PageMaker
function pages.event(box, visit)
  local event, message, code = box:get(visit.filter.id or "none")
  if not event then
    return nil,
      message or "There is no such event. It may have been cleaned up.",
      code or "not_found"
  end
  local payload = json_text.indent(event.json:sub(1, LONGEST_PAYLOAD))
  local is_cut = #event.json > LONGEST_PAYLOAD
  local content =
    templates.event({ visit = visit, event = event, payload = payload, is_cut = is_cut })
  return { heading = event.type, content = content }
end

local QUESTIONS = {
  retry = { verb = "Retry", effect = "Each gets a fresh set of attempts.", style = "primary" },
  discard = {
    verb = "Discard",
    effect = "They are given up for good, and count as delivered.",
    style = "danger",
  },
}

--- Asks before a change that is large or final, and says how much it would touch.
---@type outbox.PageMaker
function pages.confirm(box, visit)
  local action = visit.query.ask
  if not QUESTIONS[action] then
    return nil, "There is no such action.", "not_found"
  end
  local count, message, code = box[action](box, visit.filter, { dry_run = true })
  if not count then
    return nil, message, code
  end
  local content = templates.confirm({
    visit = visit,
    action = action,
    question = QUESTIONS[action],
    count = count,
    filter_fields = filter.FIELDS,
    which = next(visit.filter) and visit.filter or { all = 1 },
    back = http.link(http.way_back(visit.query)),
  })
  return { heading = QUESTIONS[action].verb, content = content }
end

return pages
