--- The dashboard: a function from request to response, which a host mounts behind its own login.
--- Pages are chosen by the query alone, so it works at any path and behind any proxy.
local actions = require("outbox.dashboard.actions")
local check = require("outbox.check")
local filter = require("outbox.filter")
local http = require("outbox.dashboard.http")
local pages = require("outbox.dashboard.pages")
local templates = require("outbox.dashboard.html").templates

---@class outbox.Request
---@field method string
---@field query? string as it came, without the "?"
---@field headers? table<string, string>
---@field body? string

---@class outbox.Response
---@field status integer
---@field headers table<string, string>
---@field body string

---@alias outbox.Permission "view"|"retry"|"discard"|"pause"|"resume"

---@class outbox.DashboardOptions
---@field authorize fun(request: outbox.Request, permission: outbox.Permission): any
---@field title? string

--- One request, as pages and templates see it.
---@class outbox.Visit
---@field query table<string, string>
---@field filter outbox.Filter what the query says of events, checked
---@field may table<outbox.Permission, boolean>
---@field token string for forms
---@field notice? string

local STATUS_OF_CODE = { invalid = 400, not_found = 404, busy = 503, unavailable = 503 }
local HEADING_OF_STATUS = { [400] = "That cannot be done", [403] = "Refused", [404] = "Not found" }
local UUID = "^%s*(%x+%-%x+%-%x+%-%x+%-%x+)%s*$"

---@param status integer
---@param body string
---@return outbox.Response
local function respond(status, body)
  local headers = {
    ["Content-Type"] = "text/html; charset=utf-8",
    ["Content-Security-Policy"] = "default-src 'none'; style-src 'unsafe-inline'; img-src data:;"
      .. " form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ["Cache-Control"] = "no-store",
    ["Referrer-Policy"] = "same-origin",
    ["X-Content-Type-Options"] = "nosniff",
  }
  return { status = status, headers = headers, body = body }
end

---@param title string
---@param status integer
---@param message? string
---@param visit? outbox.Visit none for a stranger
---@return outbox.Response
local function refuse(title, status, message, visit)
  local heading = HEADING_OF_STATUS[status] or "That failed"
  local content = templates.message({ heading = heading, message = message })
  local page = { title = title, heading = heading, content = content, visit = visit }
  return respond(status, templates.layout(page).source)
end

local check_filter = filter.checker()

---@param query table<string, string>
---@return outbox.Filter
local function read_filter(query)
  local which = {}
  for _, name in ipairs(filter.FIELDS) do
    which[name] = query[name]
  end
  check_filter(which, "search")
  return which
end

--- The search box takes an event's id or an aggregate's, and aggregates may have UUIDs too.
---@param box outbox.Box
---@param query table<string, string>
local function resolve_search_box(box, query)
  local id = query.q and #query.q <= 64 and query.q:match(UUID)
  if id and box:get(id) then
    query.id = id
  elseif query.q then
    query.aggregate_id = query.q
  end
  query.q = nil
end

---@param box outbox.Box
---@param title string
---@param visit outbox.Visit
---@return outbox.Response
local function show(box, title, visit)
  local make = pages[visit.query.page or "overview"]
  if not make then
    return refuse(title, 404, "There is no such page.", visit)
  end
  local page, message, code = make(box, visit)
  if not page then
    return refuse(title, STATUS_OF_CODE[code] or 500, message, visit)
  end
  page.title, page.visit = title, visit
  return respond(200, templates.layout(page).source)
end

---@param box outbox.Box
---@param title string
---@param visit outbox.Visit
---@param request outbox.Request
---@return outbox.Response
local function act(box, title, visit, request)
  local name = visit.query.action
  if not http.is_genuine(request) then
    return refuse(
      title,
      403,
      "The form is not this browser's. Reload its page, and try again.",
      visit
    )
  elseif not actions.by_name[name] then
    return refuse(title, 404, "There is no such action.", visit)
  elseif not visit.may[name] then
    return refuse(title, 403, ("You may not %s here."):format(name), visit)
  end
  local outcome, message, code = actions.by_name[name](box, visit)
  if not outcome then
    return refuse(title, STATUS_OF_CODE[code] or 500, message, visit)
  end
  local response = respond(303, "")
  response.headers.Location = http.link(http.way_back(visit.query), outcome)
  return response
end

--- `authorize` may yield, and a template renders one page at a time: so all is asked beforehand.
---@param authorize function
---@param request outbox.Request
---@return table<outbox.Permission, boolean>
local function permissions_of(authorize, request)
  local may = { view = authorize(request, "view") and true or false }
  for action in pairs(may.view and actions.by_name or {}) do
    may[action] = authorize(request, action) and true or false
  end
  return may
end

---@param box outbox.Box
---@param options outbox.DashboardOptions
---@param request outbox.Request
---@return outbox.Response
local function serve(box, options, request)
  local title, may = options.title or "Outbox", permissions_of(options.authorize, request)
  if not may.view then
    return refuse(title, 403, "You may not see this dashboard.")
  elseif request.method ~= "GET" and request.method ~= "HEAD" and request.method ~= "POST" then
    local response = refuse(title, 405, "The dashboard takes only GET and POST.")
    response.headers.Allow = "GET, HEAD, POST"
    return response
  end
  local query, token, cookie = http.fields(request.query), http.token(request)
  resolve_search_box(box, query)
  local is_valid, which = pcall(read_filter, query)
  local visit = { query = query, may = may, token = token, filter = is_valid and which or {} }
  visit.notice = actions.take_notice(query)
  local response = not is_valid and refuse(title, 400, tostring(which), visit)
    or request.method == "POST" and act(box, title, visit, request)
    or show(box, title, visit)
  response.headers["Set-Cookie"] = cookie
  return response
end

local check_options = check.options({ authorize = check.callable, title = check.name })

---@param box outbox.Box
---@param options outbox.DashboardOptions
---@return fun(request: outbox.Request): outbox.Response
return function(box, options)
  if type(box) ~= "table" or not box.stats then
    check.refuse("dashboard: box", "a box", box)
  end
  local given = check_options(options, "dashboard: options")
  if not given.authorize then
    error("dashboard: options.authorize is required, since the dashboard shows every payload", 0)
  end
  return function(request)
    check.string(check.table(request, "dashboard: request").method, "dashboard: request.method")
    local response = serve(box, given, request)
    response.body = request.method == "HEAD" and "" or response.body
    return response
  end
end
