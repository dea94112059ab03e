-- Text that is stored only for RQ's own dashboard.
-- Invariant: it holds no arguments, and no '<'. Some of that dashboard's pages put it into HTML as it is.
-- include scripting/_base
-- hot: shown_by_rq

local function shown_by_rq(text)
  if not string.find(text, '<', 1, true) then return text end
  return (string.gsub(text, '<', '‹'))
end
