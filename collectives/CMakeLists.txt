add_library(
  unjam_collectives STATIC
  checker.cpp
  cost_model.cpp
  express_plan.cpp
  hosts/crew.cpp
  hosts/itinerary.cpp
  hosts/layout.cpp
  hosts/routes.cpp
  hosts/side_lanes.cpp
  part.cpp
  stragglers/field.cpp
  stragglers/forecast.cpp
  stragglers/judge.cpp
  stragglers/optcc.cpp
  stragglers/speeds.cpp
  stragglers/stopwatch.cpp
  stragglers/weighted.cpp)
target_link_libraries(unjam_collectives PUBLIC unjam_transport)
