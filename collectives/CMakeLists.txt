add_library(unjam_collectives STATIC checker.cpp cost_model.cpp express_plan.cpp)
target_link_libraries(unjam_collectives PUBLIC unjam_transport)
