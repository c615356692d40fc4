# ROS 2 finds a package only once colcon has installed it. ROS 1 needs no build.
cmake_minimum_required(VERSION 3.12)
project(volparts_assets NONE)
find_package(ament_cmake REQUIRED)
file(GLOB meshes CONFIGURE_DEPENDS meshes/*.stl)
install(FILES ${meshes} DESTINATION share/${PROJECT_NAME}/meshes)
ament_package()
