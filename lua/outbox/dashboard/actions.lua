--- What a POST can do, and the notice that follows it.
local display = require("outbox.display")
local http = require("outbox.dashboard.http")

local actions = {}

-- A request must not hold the host for long. What is left is done by asking again.
local LONGEST_BULK_S = 3

--- Returns the fields that tell the next page what was done.
---@alias outbox.Action fun(box: outbox.Box, visit: outbox.Visit): table?, string?, outbox.Code?

---@param job "retry"|"discard"
---@return outbox.Action
local function mend(job)
  return function(box, visit)
    if not (next(visit.filter) or visit.query.all) then
      return nil, "The request does not say which dead letters.", "invalid"
    end
    local deadline, in_time = os.time() + LONGEST_BULK_S, true
    local count, message, code = box[job](box, visit.filter, {
      progress = function()
        in_time = os.time() < deadline
        return in_time
      end,
    })
    return count and { done = job, count = count, unfinished = not in_time and 1 }, message, code
  end
end

---@param verb "pause"|"resume"
---@return outbox.Action
local function switch(verb)
  return function(box, visit)
    if not visit.filter.subscription then
      return nil, "The request does not say which subscription.", "invalid"
    end
    local switched, message, code = box[verb](box, visit.filter.subscription)
    return switched and { done = verb }, message, code
  end
end

---@type table<string, outbox.Action>
actions.by_name = {
  retry = mend("retry"),
  discard = mend("discard"),
  pause = switch("pause"),
  resume = switch("resume"),
}

local NOTICES = {
  retry = "Retried %s.",
  discard = "Discarded %s.",
  pause = "The subscription is paused. Its events go on collecting.",
  resume = "The subscription is resumed.",
}

--- Takes the notice's fields out of the query, so that the page's links do not repeat it. Its words
--- are ours, whatever a link says.
---@param query table<string, string>
---@return string?
function actions.take_notice(query)
  local count = http.whole_number(query.count) or 0
  local notice = NOTICES[query.done]
    and NOTICES[query.done]:format(display.counted(count, "dead letter"))
  notice = notice and query.unfinished and notice .. " There are more: ask again." or notice
  query.done, query.count, query.unfinished = nil, nil, nil
  return notice
end

return actions
