# On Debian: apt-get install cmake g++ pkg-config libgrpc++-dev libprotobuf-dev protobuf-compiler-grpc
cmake_minimum_required(VERSION 3.18)
project(flawline_client CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Protobuf REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++)
find_program(GRPC_PLUGIN grpc_cpp_plugin REQUIRED)

set(PROTO_DIR ${CMAKE_CURRENT_SOURCE_DIR}/../../proto/flawline/v1 CACHE PATH "The folder of inspection.proto")
add_custom_command(
  OUTPUT inspection.pb.cc inspection.grpc.pb.cc
  COMMAND protobuf::protoc -I${PROTO_DIR} --cpp_out=. --grpc_out=. --plugin=protoc-gen-grpc=${GRPC_PLUGIN}
          inspection.proto
  DEPENDS ${PROTO_DIR}/inspection.proto)

add_library(flawline_client flawline_client.cc inspection.pb.cc inspection.grpc.pb.cc)
target_include_directories(flawline_client PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(flawline_client PUBLIC PkgConfig::GRPC protobuf::libprotobuf)

add_executable(inspect_pgm inspect_pgm.cc)
target_link_libraries(inspect_pgm flawline_client)
